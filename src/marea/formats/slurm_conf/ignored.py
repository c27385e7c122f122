"""The settings that change who runs when, but that a replay does not follow."""

from marea.formats.slurm_conf.syntax import Settings

_KEYS = {
    "priority by QOS, partition, association or resource": (
        "priorityweightqos priorityweightpartition priorityweightassoc priorityweighttres "
        "prioritytier priority"
    ),
    "resets and damping of usage": "priorityusageresetperiod fairsharedampeningfactor",
    "pre-emption": "preempttype",
    "network topology": "topologyplugin",
    "the order in which nodes are chosen": "weight lln",
    "cores and memory kept for the system": "corespeccount cpuspeclist memspeclimit",
    "who may use a partition": (
        "allowgroups allowaccounts allowqos denyaccounts denyqos rootonly exclusiveuser qos"
    ),
    "limits on what a job takes of a node": ("maxcpuspernode maxmempercpu maxmempernode minnodes"),
    "defaults for each node or GPU": "defmempernode defmempergpu defcpupergpu",
    "running past the time limit": "overtimelimit",
}
_WITHOUT_EFFECT = {"", "0", "no", "none", "all", "unlimited", "preempt/none", "topology/none"}
_BACKFILL = ("bf_window", "bf_resolution", "bf_interval", "bf_min_", "bf_max_job_user", "defer")


def ignored_settings(lines: list[Settings], site: Settings) -> list[str]:
    """One note that lists them, or none."""
    used = {
        key: setting.key
        for line in lines
        for key, setting in line.items()
        if setting.text.lower() not in _WITHOUT_EFFECT
        and (key, setting.text) != ("fairsharedampeningfactor", "1")
    }
    found = {
        topic: [used[key] for key in keys.split() if key in used] for topic, keys in _KEYS.items()
    }
    found["the timing and reach of backfill"] = [
        word.partition("=")[0]
        for word in site.words("schedulerparameters")
        if word.startswith(_BACKFILL)
    ]
    found["variants of the priority"] = [
        flag.upper()
        for flag in site.words("priorityflags")
        if flag in ("small_relative_to_time", "depth_oblivious", "accrue_always", "max_tres_gres")
    ]
    if any(line.text("oversubscribe").lower().startswith("force") for line in lines):
        found["jobs that share a core"] = ["OverSubscribe=FORCE"]
    if {"limits", "qos", "safe", "all"}.intersection(site.words("accountingstorageenforce")):
        found["the shares and limits in Slurm's database"] = ["AccountingStorageEnforce"]
    topics = [f"{topic} ({', '.join(keys)})" for topic, keys in found.items() if keys]
    return [f"Not followed from slurm.conf: {'; '.join(topics)}."] if topics else []
