// The server's API key, which lasts as long as the tab.

import { $ } from "./page.js";

export const apiKey = () => sessionStorage.getItem("earful.1.key");

/** Posts to the server, and asks for a key until it takes one. */
export async function post(path, body = {}) {
  for (;;) {
    const headers = apiKey() ? { Authorization: `Bearer ${apiKey()}` } : {};
    const request = fetch(new URL(path, import.meta.url), { method: "POST", headers, body: JSON.stringify(body) });
    const response = await request.catch(() => {
      throw new Error("The server cannot be reached. Check that “earful serve” is running.");
    });
    if (response.ok) return response;
    if (response.status === 403) {
      throw new Error(`The server does not know this address. Start it with an API key, or with --allow-origin ${location.origin}`);
    }
    if (response.status !== 401) {
      const answer = await response.json().catch(() => null); // a proxy answers in its own way
      throw new Error(`The server refused: ${answer?.error?.message ?? `status ${response.status}`}.`);
    }
    await askForKey();
  }
}

async function askForKey() {
  const dialog = $("key-dialog");
  $("key-note").textContent = apiKey() ? "The server refused that key. Try again." : "This tab remembers it until you close it.";
  dialog.returnValue = $("key").value = "";
  dialog.showModal();
  await new Promise((resolve) => (dialog.onclose = resolve));
  if (dialog.returnValue !== "key") throw new Error("This server needs an API key. Whoever runs it can give you one.");
  sessionStorage.setItem("earful.1.key", $("key").value.trim());
}
