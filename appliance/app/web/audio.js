// The browser's speaker and microphone, as 16-bit mono samples.
const TTS_SAMPLE_RATE = 22050;

export class Speaker {
  activeSources = new Set();
  endTime = 0;

  // Queues `bytes` (int16 at TTS_SAMPLE_RATE) for playback. An empty block stops playback.
  play(bytes) {
    if (!bytes.byteLength) return this.stop();
    // The autoplay policy blocks audio until the first user gesture.
    if (!navigator.userActivation?.hasBeenActive && navigator.userActivation) return;
    this.context ??= new AudioContext();
    const samples = Float32Array.from(new Int16Array(bytes), (sample) => sample / 32768);
    const buffer = new AudioBuffer({ length: samples.length, sampleRate: TTS_SAMPLE_RATE });
    buffer.copyToChannel(samples, 0);
    const source = new AudioBufferSourceNode(this.context, { buffer });
    source.connect(this.context.destination);
    source.onended = () => this.activeSources.delete(source);
    this.activeSources.add(source);
    this.endTime = Math.max(this.endTime, this.context.currentTime);
    source.start(this.endTime);
    this.endTime += buffer.duration;
  }

  stop() {
    this.activeSources.forEach((source) => source.stop());
    this.endTime = 0;
  }
}

export class Microphone {
  isOn = false;
  isStarting = false;

  constructor(sendBlock, onLost) {
    Object.assign(this, { sendBlock, onLost });
  }

  // Opening is asynchronous, and a second stream that was opened meanwhile would leak.
  async start() {
    if (this.isStarting) return;
    this.isStarting = true;
    try {
      await this.openStream();
      this.isOn = true;
    } catch (error) {
      this.stop();
      throw error;
    } finally {
      this.isStarting = false;
    }
  }

  stop() {
    this.stream?.getTracks().forEach((track) => track.stop());
    this.context?.close();
    this.stream = this.context = null;
    this.isOn = false;
  }

  async openStream() {
    this.stream = await navigator.mediaDevices.getUserMedia({ audio: { channelCount: 1, echoCancellation: true } });
    this.stream.getAudioTracks()[0].onended = () => {
      this.stop();
      this.onLost();
    };
    // Use the device's native sample rate: Firefox cannot connect a microphone at any other.
    this.context = new AudioContext();
    await this.context.audioWorklet.addModule("capture.js");
    const capture = new AudioWorkletNode(this.context, "capture", { numberOfOutputs: 0 });
    capture.port.onmessage = ({ data }) => this.isOn && this.sendBlock(data);
    this.context.createMediaStreamSource(this.stream).connect(capture);
  }
}
