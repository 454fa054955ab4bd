// Mirrors the presenter's lines to the audience (see pipeline/server/audience.py).

import { apiKey, post } from "./access.js";
import { lifeline } from "./lifeline.js";
import { $, copy, setProblem, stored } from "./page.js";

const HISTORY = 200; // lines and characters, as on the server
const LONGEST_LINE = 2000;
const SHARING = "earful.1.sharing"; // kept for the tab only, so that tomorrow's dictation is not shared by accident

export class Sharing {
  #link;
  #lines = new Map();
  #live = false;

  constructor() {
    $("sharing").onclick = () => (this.#link ? this.#stop() : this.#start());
    $("new-link").onclick = () => {
      this.#stop();
      stored.set("secret", null);
      this.#start();
    };
    for (const button of document.querySelectorAll("[data-copies]")) {
      button.onclick = () => {
        $(button.dataset.copies).select();
        if (copy($(button.dataset.copies).value)) button.textContent = "Copied";
        setTimeout(() => (button.textContent = "Copy"), 2000);
      };
    }
    $("local-note").hidden = !["localhost", "127.0.0.1", "[::1]", "0.0.0.0"].includes(location.hostname);
    if (sessionStorage.getItem(SHARING)) this.#start();
  }

  show({ id, text, tentative = "", done = false }) {
    if (!this.#link) return;
    const fit = (words) => words.slice(0, LONGEST_LINE);
    const line = { id, text: fit(text), tentative: fit(tentative), done };
    this.#lines.set(id, line);
    if (this.#lines.size > HISTORY) this.#lines.delete(this.#lines.keys().next().value);
    this.#link.send({ live: this.#live, lines: [line] });
  }

  setLive(live) {
    this.#live = live;
    this.#link?.send({ live });
  }

  clear() {
    for (const id of this.#lines.keys()) this.show({ id, text: "", done: true });
  }

  async #start() {
    try {
      await post("access");
    } catch (error) {
      $("share-dialog").close();
      return setProblem(error.message);
    }
    if (this.#link) return;
    const secret = stored.get("secret") ?? crypto.getRandomValues(new Uint32Array(8)).join("-");
    stored.set("secret", secret);
    this.#link = lifeline("share", {
      key: apiKey(),
      // Sending everything again brings the audience through a break, or a restart of the server.
      onOpen: () => {
        this.#link.send({ secret });
        this.#link.send({ live: this.#live, lines: [...this.#lines.values()] });
      },
      onMessage: ({ token, viewers }) => {
        for (const role of ["watch", "overlay"]) $(`${role}-link`).value = new URL(`../#${role}=${token}`, import.meta.url);
        $("links").hidden = false;
        $("viewers").textContent = `Shared · ${viewers} watching`;
      },
      onBreak: (reason) => ($("viewers").textContent = reason === "full" ? "Too many shared links" : "Shared · reconnecting"),
    });
    this.#render();
  }

  #stop() {
    this.#link.send({ stop: true });
    this.#link.close();
    this.#link = undefined;
    this.#lines.clear();
    this.#render();
  }

  #render() {
    const on = Boolean(this.#link);
    sessionStorage.setItem(SHARING, on ? "yes" : "");
    $("sharing").textContent = on ? "Stop sharing" : "Start sharing";
    $("sharing").classList.toggle("primary", !on);
    $("share").classList.toggle("on", on);
    $("viewers").textContent = "Shared";
    $("viewers").hidden = $("new-link").hidden = !on;
    $("links").hidden = true;
  }
}
