"""The public Python API, which `regctl` exports and the command line calls."""

from appliance.core.errors import RegError
from regctl.api.generation import Description, Guide, Step
from regctl.api.resolution import Belief, Candidate, Listener
from regctl.api.table import Object, Table, see

__all__ = ["Belief", "Candidate", "Description", "Guide", "Listener", "Object", "RegError", "Step", "Table", "see"]
