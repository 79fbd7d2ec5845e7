"""Suppress stationary noise frame by frame with a Wiener filter."""

import numpy as np

from appliance.core.arrays import AudioSamples, FloatSamples

HISTORY_FRAMES = 150  # the window of the noise estimate
NOISE_FRAME_FRACTION = 0.5  # the quietest frames of that window, assumed to hold no speech
MIN_GAIN = 0.25  # stronger suppression leaves musical noise, which is decoded as words
SNR_SMOOTHING = 0.9
NOISE_UPDATE_INTERVAL_FRAMES = 10


class Denoiser:
    """A streaming Wiener filter. Its output lags by one frame, and is unrounded because gain is applied later."""

    def __init__(self, frame_size: int) -> None:
        self._window = np.sqrt(np.hanning(2 * frame_size + 1)[:-1])
        self._previous_frame: AudioSamples | FloatSamples = np.zeros(frame_size)
        self._overlap: FloatSamples = np.zeros(frame_size)
        self._power_history = np.zeros((HISTORY_FRAMES, frame_size + 1))
        self._noise_power, self._speech_power = np.ones(frame_size + 1), np.zeros(frame_size + 1)
        self._frame_count = 0

    def denoise_frame(self, frame: AudioSamples) -> FloatSamples:
        """Take `frame` (`frame_size` samples), and return the previous frame denoised, as floats."""
        frame_pair = np.concatenate([self._previous_frame, frame], dtype=float)
        spectrum = np.fft.rfft((frame_pair - frame_pair.mean()) * self._window)  # removes the DC offset
        power = self._power_history[self._frame_count % HISTORY_FRAMES] = np.abs(spectrum) ** 2
        self._frame_count += 1
        if self._frame_count % NOISE_UPDATE_INTERVAL_FRAMES == 0:
            history = self._power_history[: self._frame_count]
            self._noise_power = (
                history[history.sum(axis=1).argsort()[: int(NOISE_FRAME_FRACTION * len(history))]].mean(axis=0) + 1
            )
        # Decision-directed a priori SNR (Ephraim and Malah), which keeps the gains stable.
        prior_snr = (
            SNR_SMOOTHING * self._speech_power + (1 - SNR_SMOOTHING) * np.maximum(power - self._noise_power, 0)
        ) / self._noise_power
        gain = np.maximum(prior_snr / (1 + prior_snr), MIN_GAIN)
        first_half, second_half = np.split(np.fft.irfft(spectrum * gain) * self._window, 2)
        denoised = self._overlap + first_half
        self._previous_frame, self._overlap, self._speech_power = frame, second_half, gain**2 * power
        return np.asarray(denoised)
