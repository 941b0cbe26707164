"""Steps, their keys, the plan that orders them, and the runner that needs no server."""
