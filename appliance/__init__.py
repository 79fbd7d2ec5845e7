"""Everything that runs on the Pi. No module in this package imports regctl or a training library."""

import os

# Each library reads its variable once, at import. Otherwise onnxruntime writes a device id and queues usage reports
# for its maker, and huggingface_hub adds details of the environment to its requests.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
