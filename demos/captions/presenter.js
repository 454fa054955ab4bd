// The page of whoever supplies the sound.

import { apiKey, post } from "./access.js";
import { connect } from "./earful.js";
import { Floating } from "./floating.js";
import { Gauges } from "./gauges.js";
import { $, datedName, download, keepAwake, root, setProblem, setStatus, setUpPage, stored } from "./page.js";
import { Sharing } from "./sharing.js";
import { INSECURE, openFile, openMicrophone, openTab } from "./sources.js";
import { Transcript } from "./transcript.js";

const PATIENCE = 300; // seconds of a broken connection through which sound is kept
const WORTH_SAVING = 500; // unsaved characters, past which leaving the page asks first

let transcript, sharing, floating;
let running = false;
let stop; // what the main button does during a run
let clock = 0; // seconds of sound in the transcript's earlier runs
let fileName;
let savedLength = 0;

export function present() {
  transcript = new Transcript();
  sharing = new Sharing();
  floating = new Floating();
  setUpPage(transcript, (format) => save(format).catch((error) => setProblem(error.message)));
  setUpSources();
  setUpDropping();
  $("toggle").onclick = () => (running ? stop?.() : $("source").value === "file" ? $("file").click() : start());
  $("clear").onclick = () => confirm("Clear the transcript?") && clear();
  $("hotwords").value = stored.get("hotwords") ?? "";
  $("hotwords").oninput = () => stored.set("hotwords", $("hotwords").value);
  addEventListener("beforeunload", (event) => {
    if (running || transcript.text.length - savedLength > WORTH_SAVING) event.preventDefault();
  });
  if (!isSecureContext) setProblem(INSECURE);
}

function setUpSources() {
  $("source").onchange = () => {
    stored.set("source", $("source").value);
    setButton();
  };
  $("file").onchange = () => {
    if ($("file").files[0]) start($("file").files[0]);
    $("file").value = "";
  };
  navigator.mediaDevices?.addEventListener("devicechange", listMicrophones);
  listMicrophones();
}

/** A browser names its microphones only once one has been allowed. */
async function listMicrophones() {
  const devices = (await navigator.mediaDevices?.enumerateDevices()) ?? [];
  const named = devices.filter(({ kind, label, deviceId }) => kind === "audioinput" && label && deviceId !== "default");
  const options = named.map(({ label, deviceId }) => new Option(label, `microphone:${deviceId}`));
  $("microphones").replaceChildren(new Option("Microphone", "microphone"), ...options);
  $("source").value = stored.get("source");
  if (!$("source").value) $("source").value = "microphone";
  if (!running) setButton();
}

function setUpDropping() {
  const onFiles = (type, action) =>
    addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      root.classList.toggle("dropping", type === "dragover");
      action?.(event.dataTransfer.files[0]);
    });
  onFiles("dragover");
  onFiles("dragleave");
  onFiles("drop", (file) => (running ? setProblem("Press Stop before you drop a file.") : start(file)));
}

function setButton(label = $("source").value === "file" ? "Choose a file" : "Start", action = undefined) {
  $("toggle").textContent = label;
  stop = action;
}

function setRunning(on) {
  running = $("source").disabled = $("clear").disabled = on;
  root.classList.toggle("running", on);
  keepAwake(on);
}

function clear() {
  for (const view of [transcript, sharing, floating]) view.clear();
  clock = savedLength = 0;
  fileName = undefined;
}

async function start(file) {
  // A file's subtitles must start from its own beginning.
  if (file && transcript.text && !confirm("Replace the transcript on this page?")) return;
  const [kind, device] = file ? ["file"] : $("source").value.split(":");
  let source;
  setProblem();
  setRunning(true);
  setButton("Starting…");
  setStatus("waiting", file ? "Reading the file" : "Starting");
  try {
    if (!file && !isSecureContext) throw new Error(INSECURE);
    await post("access");
    source = await (file ? openFile(file) : kind === "tab" ? openTab() : openMicrophone(device));
    if (file) clear();
    fileName = file?.name.replace(/\.\w+$/, "");
    listMicrophones();
    await caption(source, kind === "microphone");
    if (source.lost) setProblem(kind === "tab" ? "The tab is no longer shared." : "The microphone was disconnected.");
    else if (file && !transcript.text) setProblem(`No speech was found in ${file.name}.`);
  } catch (error) {
    setProblem(error.name === "EarfulError" ? `Captions stopped: ${error.message}.` : error.message);
  } finally {
    source?.stop();
    setRunning(false);
    setButton();
    setStatus("idle", transcript.text ? "Stopped" : "Ready");
  }
}

async function caption(source, isMicrophone) {
  let ending = false;
  const showState = () => {
    const open = stream.state === "open";
    const doing = source.name ? "Transcribing" : ending ? "Finishing" : "Live";
    if (stream.state === "closed") return;
    setStatus(open ? "live" : "waiting", open ? doing : stream.state === "connecting" ? "Connecting" : "Reconnecting");
  };
  const hotwords = $("hotwords").value.split("\n").map((phrase) => phrase.trim()).filter(Boolean);
  const stream = connect(new URL("..", import.meta.url), {
    sample_rate: source.sampleRate,
    hotwords,
    ...(source.name && { partials: false, step: 1.5, idle_timeout: 0 }),
    api_key: apiKey(),
    patience: PATIENCE,
    on_state: showState,
  });
  const gauges = new Gauges(source, isMicrophone);
  const feed = async () => {
    for await (const block of source.blocks()) {
      gauges.hear(block);
      await stream.send(block);
    }
    stream.end();
  };
  showState();
  setButton("Stop", () => {
    ending = true;
    source.stop();
    showState();
    // A double click must not throw the last words away.
    setButton("Finishing…");
    setTimeout(() => stream.state !== "closed" && setButton("Stop now", () => stream.close()), 1500);
  });
  sharing.setLive(true);
  feed().catch(() => stream.close()); // the events report why a stream failed
  try {
    await read(stream, gauges);
  } finally {
    stream.close();
    sharing.setLive(false);
    gauges.reset();
  }
}

/** Turns events into lines. Their ids rise through every run and every visit, which orders them for the audience. */
async function read(stream, gauges) {
  const [firstId, origin, open] = [Date.now(), clock, new Map()];
  const restarted = []; // lines whose speech will come again: its new turn takes the line, so nothing is read out twice
  const timed = (words) => words.map((word) => ({ ...word, start: origin + word.start, end: origin + word.end }));
  const show = (line, changes) => {
    Object.assign(line, changes);
    for (const view of [transcript, sharing, floating]) view.show(line);
  };
  try {
    for await (const event of stream) {
      const line = open.get(event.turn);
      gauges.see(event);
      clock = Math.max(clock, origin + (event.audio ?? event.end ?? 0));
      if (event.type === "speech_start") {
        open.set(event.turn, { id: restarted.shift()?.id ?? firstId + event.turn, start: origin + event.start, text: "", words: [] });
      } else if (event.type === "partial") {
        show(line, { text: line.text + event.append, tentative: event.tentative, words: [...line.words, ...timed(event.words)] });
      } else if (event.reason === "restart") {
        show(line, { text: "", tentative: line.text + (line.tentative ?? ""), words: [] });
        restarted.push(line);
        open.delete(event.turn);
      } else if (event.type === "final") {
        show(line, { text: event.text, tentative: "", words: timed(event.words), done: true });
        open.delete(event.turn);
      }
    }
  } finally {
    for (const line of [...restarted, ...open.values()]) show(line, { tentative: "", done: true });
  }
}

/** The server makes the cues, with the code that the command line uses. */
async function save(format) {
  const text = format === "txt" ? transcript.text : await (await post("subtitles", { format, turns: transcript.turns })).text();
  download(`${fileName ?? datedName()}.${format}`, text);
  savedLength = transcript.text.length;
}
