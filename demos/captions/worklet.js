// Runs on the audio thread, and posts mono blocks of about 40 ms. Any message asks for the rest, and then null.

class Capture extends AudioWorkletProcessor {
  #block = new Float32Array(Math.round(sampleRate * 0.04));
  #filled = 0;
  #running = true;

  constructor() {
    super();
    this.port.onmessage = () => {
      this.#running = false;
      this.port.postMessage(this.#block.slice(0, this.#filled));
      this.port.postMessage(null);
    };
  }

  process([[samples = []]]) {
    if (!this.#running) return false;
    for (const sample of samples) {
      this.#block[this.#filled++] = sample;
      if (this.#filled === this.#block.length) {
        this.port.postMessage(this.#block);
        this.#filled = 0;
      }
    }
    return true;
  }
}

registerProcessor("capture", Capture);
