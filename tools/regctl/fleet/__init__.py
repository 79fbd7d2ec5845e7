"""The workstation's side of device management: provisioning, SSH transport, transfers and the demo."""
