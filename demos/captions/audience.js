// The read-only page, and the overlay.

import { lifeline } from "./lifeline.js";
import { datedName, download, keepAwake, root, setProblem, setStatus, setUpPage } from "./page.js";
import { Transcript } from "./transcript.js";

const KEPT_LINES = { audience: 5000, overlay: 20 };

export function follow(link) {
  const overlay = link.has("overlay");
  const token = link.get(overlay ? "overlay" : "watch");
  const transcript = new Transcript(KEPT_LINES[root.dataset.role]);
  const setting = (name, usual) => (Number(link.get(name)) > 0 ? Number(link.get(name)) : usual);
  if (overlay) {
    root.style.setProperty("--scale", setting("size", 1));
    root.style.setProperty("--rows", Math.ceil(setting("lines", 2)));
    root.classList.add("silent");
  } else {
    setUpPage(transcript, () => download(`${datedName()}.txt`, transcript.text));
  }
  if (!/^[0-9a-f]{32}$/.test(token)) {
    setStatus("idle", "No link");
    return setProblem("This link is incomplete. Ask the speaker for it again.");
  }

  let caughtUp = false;
  let fading, newest;
  setStatus("waiting", "Connecting");
  lifeline("watch", {
    protocols: ["watch", token],
    onMessage({ live, lines }) {
      // A connection's first message is history: a screen reader does not read it out, and an overlay skips the old.
      const silent = root.classList.contains("silent");
      const fresh = lines.filter((line) => caughtUp || (silent ? live && !line.done : line.id >= newest));
      if (overlay && fresh.length) {
        if (silent) transcript.clear();
        newest = fresh.at(-1).id;
        root.classList.remove("silent");
        clearTimeout(fading);
        fading = setTimeout(() => root.classList.add("silent"), setting("hold", 6) * 1000);
      }
      for (const line of overlay ? fresh : lines) transcript.show(line, { announce: caughtUp });
      caughtUp = true;
      keepAwake(live);
      setStatus(live ? "live" : "idle", live ? "Live" : "Paused");
    },
    onBreak(reason) {
      caughtUp = false;
      keepAwake(false);
      setStatus("waiting", { not_shared: "Not shared now", full: "Audience is full" }[reason] ?? "Reconnecting");
    },
  });
}
