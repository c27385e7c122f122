"""Whether this machine belongs to a Slurm cluster, on which jobs are not to be run directly."""

import os

from marea.backends.leased.lessor import SiteError
from marea.backends.slurm import commands

CONFIGURATIONS = tuple(
    f"{folder}/slurm.conf" for folder in ("/etc/slurm", "/etc/slurm-llnl", "/run/slurm/conf")
)
MUNGE_SOCKET = "/run/munge/munge.socket.2"


def is_login_node() -> bool:
    """Slurm is set up here. A distribution's package that nobody has configured does not count."""
    programs = {os.path.realpath(path) for path in commands.copies("sbatch")}
    if not programs:
        return False
    if programs != {"/usr/bin/sbatch"} or os.environ.get("SLURM_CONF_SERVER"):
        return True
    if any(map(os.path.isfile, (os.environ.get("SLURM_CONF", ""), *CONFIGURATIONS))):
        return True
    # A site may publish its controller in the DNS alone. Then only asking tells.
    try:
        return os.path.exists(MUNGE_SOCKET) and "UP" in commands.run(["scontrol", "ping"])
    except SiteError:
        return False
