"""Read the installed service's state from inside the machine."""

import json

from booted.machine import wait_until

STATE = "/var/lib/regctl"
# A control socket client that starts quickly under emulation, because it imports only built-in modules.
CLIENT_SCRIPT = f"""
import _socket, posix, sys
connection = _socket.socket(_socket.AF_UNIX)
connection.connect("{STATE}/owner.sock")
connection.sendall(sys.argv[1].encode() + b"\\n")
while chunk := connection.recv(4096):
    posix.write(1, chunk)
"""


def send_request(machine, request, check=True):
    """Return the service's raw response to `request` on the control socket."""
    return machine.run_command(f"python3 -I -S - {request}", check=check, input=CLIENT_SCRIPT.encode())


def read_service_status(machine):
    """Return the service's status, with the fault "unreachable" while it does not answer."""
    return {"bundle": None, "faults": {"unreachable": ""}, "warnings": {}} | json.loads(
        send_request(machine, "status", check=False) or "{}"
    )


def list_connections(machine):
    """Return the inodes of the control socket's accepted connections, which have state 03."""
    rows = map(str.split, machine.run_command("cat /proc/net/unix").splitlines())
    return {row[6] for row in rows if row[5] == "03" and row[-1] == f"{STATE}/owner.sock"}


def wait_for_faults(machine, *components):
    wait_until(
        lambda: set(read_service_status(machine)["faults"]) - {"clock"} == set(components),
        f"the faults to be {components}",
    )


def wait_for_start(machine):
    wait_until(lambda: machine.run_command("systemctl is-active regctl", check=False) == "active", "the service")
    wait_for_faults(machine)


def count_restarts(machine, unit):
    return int(machine.run_command(f"systemctl show --value -p NRestarts {unit}"))
