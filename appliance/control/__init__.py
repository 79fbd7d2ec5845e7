"""The Pi's entry point, and everything that controls the service: the agent, the doctor and the control socket."""
