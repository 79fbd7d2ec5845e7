// Runs on the audio thread. Each posted block is a uint32 sample rate, then int16 samples.
const BLOCK_SAMPLE_COUNT = 1024;

registerProcessor("capture", class extends AudioWorkletProcessor {
  samples = [];

  process([[channel]]) {
    for (const sample of channel ?? []) this.samples.push(Math.max(-1, Math.min(1, sample)) * 32767);
    if (this.samples.length >= BLOCK_SAMPLE_COUNT) {
      const block = new ArrayBuffer(4 + 2 * this.samples.length);
      new Uint32Array(block, 0, 1)[0] = sampleRate;
      new Int16Array(block, 4).set(this.samples.splice(0));
      this.port.postMessage(block, [block]);
    }
    return true;
  }
});
