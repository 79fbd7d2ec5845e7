#!/bin/sh
# The device's `regctl`: the current release, with the shared models, and files that the service can read.
umask 002
export REGCTL_MODELS=/opt/regctl/models
exec /opt/regctl/current/bin/regctl "$@"
