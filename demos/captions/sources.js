// Where sound comes from. A source has a `sampleRate`, async `blocks()` of mono floats, and `stop()`.
// A file also has a `name` and `seconds`. Errors are worded for the person at the page.

const FILE_RATE = 16_000;
const LONGEST_FILE_MINUTES = 60; // the browser decodes a file whole, in memory
const LARGEST_FILE_BYTES = 1e9;
const USE_THE_CLI = "The command “earful transcribe” takes any length and more formats.";

export const INSECURE =
  `Browsers allow the microphone and a tab’s sound only on HTTPS or localhost, and this page is on ${location.origin}. ` +
  "Open it as localhost on the server’s computer, or serve it over HTTPS. A file still works here.";

const MICROPHONE_PROBLEMS = {
  NotAllowedError:
    "The microphone is blocked. Allow it for this page (the icon beside the address) and for the browser " +
    "(your system’s privacy settings), then press Start again.",
  NotFoundError: "No microphone was found. Plug one in, then press Start again.",
  OverconstrainedError: "That microphone is no longer connected. Choose another.",
  NotReadableError: "The microphone could not be opened. Another program may be using it.",
};

export async function openMicrophone(id) {
  if (!isSecureContext) throw new Error(INSECURE);
  // Filters made for calls remove words, and would cancel a voice that comes from this computer's speakers.
  const audio = { deviceId: id && { exact: id }, echoCancellation: false, noiseSuppression: false };
  const media = await navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
    throw new Error(MICROPHONE_PROBLEMS[error.name] ?? `The microphone could not be opened: ${error.message}`);
  });
  return capture(media);
}

export async function openTab() {
  if (!isSecureContext) throw new Error(INSECURE);
  const cure = "In Chrome or Edge on a computer, choose a tab and turn on “Also share tab audio”.";
  if (!navigator.mediaDevices.getDisplayMedia) throw new Error(`This browser cannot share a tab’s sound. ${cure}`);
  const audio = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
  const wanted = { audio, video: { displaySurface: "browser", frameRate: 1 }, systemAudio: "include" };
  const media = await navigator.mediaDevices.getDisplayMedia(wanted).catch(() => null);
  if (media?.getAudioTracks().length) return capture(media);
  for (const track of media?.getTracks() ?? []) track.stop();
  throw new Error(`No sound was shared. ${cure}`);
}

async function capture(media) {
  const context = new AudioContext();
  await context.audioWorklet.addModule(new URL("worklet.js", import.meta.url));
  const node = new AudioWorkletNode(context, "capture", { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" });
  const input = context.createMediaStreamSource(media);
  let queue;
  const reader = new ReadableStream({ start: (controller) => (queue = controller) }).getReader();
  node.port.onmessage = ({ data }) => {
    queue.enqueue(data);
    if (!data) context.close();
  };
  const source = {
    sampleRate: context.sampleRate,
    lost: false,
    async *blocks() {
      for (let block; (block = (await reader.read()).value); ) yield block;
    },
    stop() {
      for (const track of media.getTracks()) track.stop();
      if (context.state === "running") node.port.postMessage("stop");
      else node.port.onmessage?.({ data: null });
      source.stop = () => {};
    },
  };
  media.getAudioTracks()[0].onended = () => {
    source.lost = true;
    source.stop();
  };
  input.connect(node);
  await context.resume();
  return source;
}

export async function openFile(file) {
  const unreadable = () => {
    throw new Error(`This browser finds no sound that it can read in ${file.name}. ${USE_THE_CLI}`);
  };
  const seconds = await duration(file).catch(unreadable);
  if (file.size > LARGEST_FILE_BYTES || seconds > LONGEST_FILE_MINUTES * 60) {
    throw new Error(`The page takes files of up to ${LONGEST_FILE_MINUTES} minutes and 1 GB. ${USE_THE_CLI}`);
  }
  const sound = await new OfflineAudioContext(1, 1, FILE_RATE).decodeAudioData(await file.arrayBuffer()).catch(unreadable);
  const channels = Array.from({ length: sound.numberOfChannels }, (_, index) => sound.getChannelData(index));
  let stopped = false;
  return {
    sampleRate: FILE_RATE,
    name: file.name,
    seconds: sound.duration,
    async *blocks() {
      for (let at = 0; at < sound.length && !stopped; at += FILE_RATE) {
        const block = channels[0].slice(at, at + FILE_RATE);
        yield block.map((_, index) => channels.reduce((sum, channel) => sum + channel[at + index], 0) / channels.length);
      }
    },
    stop: () => (stopped = true),
  };
}

function duration(file) {
  const audio = Object.assign(new Audio(), { preload: "metadata", src: URL.createObjectURL(file) });
  return new Promise((resolve, reject) => {
    // A recording that was streamed to disk has no length in its header, and seeking past its end finds it.
    audio.onloadedmetadata = () => (Number.isFinite(audio.duration) ? resolve(audio.duration) : (audio.currentTime = 1e9));
    audio.onseeked = () => resolve(audio.currentTime);
    audio.onerror = reject;
  }).finally(() => URL.revokeObjectURL(audio.src));
}
