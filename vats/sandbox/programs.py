"""Ordinary programs, such as MCP servers and jobs, in an OS jail. See docs/reference/jail.md.

`resolved`, `prepared` and `requirements` settle a command once, when its thing is made. `running`
starts it.
"""

from vats.sandbox import seatbelt_gate
from vats.sandbox.bubblewrap import NoIsolation, has_overlays
from vats.sandbox.commands import resolved
from vats.sandbox.fetching import prepared, relocated
from vats.sandbox.installation import code_folders, requirements
from vats.sandbox.layout import PYTHON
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
from vats.sandbox.running import (
    NoJail,
    Output,
    is_landlock_tighter,
    output_of,
    running,
    why_no_isolation,
    why_no_jail,
)
from vats.sandbox.running_program import Admits, RunningProgram, is_admitted, shell_status
from vats.sandbox.seatbelt import has_namespaces, own_files, own_ports
from vats.sandbox.toolchains import Toolchains, toolchains

__all__ = [
    "OWN_FILES",
    "PYTHON",
    "Admits",
    "Isolation",
    "JailGrants",
    "JailedProgram",
    "Mount",
    "NoIsolation",
    "NoJail",
    "NotStarted",
    "Output",
    "ProcessLimits",
    "RunningProgram",
    "Toolchains",
    "code_folders",
    "fetch_settings",
    "has_namespaces",
    "has_overlays",
    "hint",
    "is_admitted",
    "is_landlock_tighter",
    "notes",
    "output_of",
    "own_files",
    "own_ports",
    "prepared",
    "real",
    "relocated",
    "requirements",
    "resolved",
    "running",
    "seatbelt_gate",
    "shell_status",
    "toolchains",
    "why_no_isolation",
    "why_no_jail",
    "within",
]
