"""Ordinary programs, such as MCP servers and jobs, in an OS jail. See docs/reference/jail.md.

`resolved`, `prepared` and `requirements` settle a command once, when its thing is made. `running`
starts it.
"""

from vats.sandbox.commands import resolved
from vats.sandbox.fetching import prepared, relocated
from vats.sandbox.installation import code_folders, requirements
from vats.sandbox.program_spec import (
    OWN_FILES,
    Isolation,
    JailedProgram,
    JailGrants,
    Mount,
    NotStarted,
    ProcessLimits,
    hint,
    notes,
    real,
    within,
)
from vats.sandbox.registries import fetch_settings
from vats.sandbox.running import NoJail, running, why_no_jail

__all__ = [
    "OWN_FILES",
    "Isolation",
    "JailGrants",
    "JailedProgram",
    "Mount",
    "NoJail",
    "NotStarted",
    "ProcessLimits",
    "code_folders",
    "fetch_settings",
    "hint",
    "notes",
    "prepared",
    "real",
    "relocated",
    "requirements",
    "resolved",
    "running",
    "why_no_jail",
    "within",
]
