"""The options of `submit`: one table for flags, directives and a workload's keys."""

from typing import NamedTuple


class Option(NamedTuple):
    long: str
    short: str | None
    metavar: str | None
    """None for a switch."""
    help: str


# fmt: off
OPTIONS = (
    Option("ntasks", "n", "N|MIN-MAX", "Ranks; with a range, the scheduler picks the size."),
    Option("malleable", None, None, "Let the scheduler resize the job while it runs."),
    Option("evolving", None, None, "Let the program resize itself, with marea.request()."),
    Option("sizes", None, "RULE", "One of pow2, square, multiple:4, divisor:300 or 2,6,8."),
    Option("resize-by", None, "MECHANISM", "handover (the default), restart, swap or signal."),
    Option("no-checks", None, None, "For experts: trust the program, and do not check its port."),
    Option("balance", None, "METHOD", "Even out the work: auto, refine, greedy or off."),
    Option("finish-by", None, "WHEN", "Use the fewest ranks that end it by now+2hours or 16:00."),
    Option("stop-signal", None, "SIG", "With --resize-by signal: what to send; by default TERM."),
    Option("stop-file", None, "FILE", "Or the file to make, for a program that watches for one."),
    Option("checkpoint-every", None, "TIME", "Save the state so often, and resume after a fault."),
    Option("checkpoint-to", None, "FOLDER|memory", "Where; it resumes from what it finds there."),
    Option("checkpoint-signal", None, "SIG", "Also save the state when the ranks get this signal."),
    Option("retries", None, "N", "After a failure, resume or run again at most this often."),
    Option("application", None, "FILE", "Choose machines, size and split by this file."),
    Option("time", "t", "TIME", "Limit at the smallest size: MIN, MIN:SEC, H:M:S, D-H or 2h."),
    Option("cpu-time", None, "TIME", "Limit on the CPU time of all the job's processes."),
    Option("cpus-per-task", "c", "N", "Cores for each rank."),
    Option("nodes", "N", "N|MIN-MAX", "Nodes to spread the ranks over."),
    Option("ntasks-per-node", None, "N", "Ranks on each node; with -n, at most this many."),
    Option("exclusive", None, None, "Share no node with another job."),
    Option("cpu-freq", None, "KHZ", "Highest frequency to run at, as in 2000000, 2.0GHz or low."),
    Option("mem", None, "SIZE", "Memory on each node, such as 500M or 4G; 0 is all of it."),
    Option("mem-per-cpu", None, "SIZE", "Memory for each core."),
    Option("mem-per-gpu", None, "SIZE", "Memory for each GPU."),
    Option("gpus", "G", "[TYPE:]N", "GPUs in all."),
    Option("gpus-per-node", None, "[TYPE:]N", "GPUs on each node."),
    Option("gpus-per-task", None, "[TYPE:]N", "GPUs for each rank."),
    Option("gres", None, "gpu[:TYPE]:N", "The same as --gpus-per-node."),
    Option("cpus-per-gpu", None, "N", "Cores for each GPU, in place of -c."),
    Option("ntasks-per-gpu", None, "N", "Ranks for each GPU."),
    Option("licenses", "L", "NAME[:N],…", "Licences to hold while it runs."),
    Option("partition", "p", "NAME,…", "Run in any of these partitions."),
    Option("constraint", "C", "FEATURES", "Features of its nodes, as in 'ib&(intel|amd)'."),
    Option("nodelist", "w", "NODES", "Run on these nodes, as in cn[01-04]."),
    Option("exclude", "x", "NODES", "Keep off these nodes."),
    Option("job-name", "J", "NAME", "By default, the name of the program or script."),
    Option("account", "A", "NAME", "The fair-share account to charge."),
    Option("comment", None, "TEXT", "A note that `show` prints."),
    Option("nice", None, "N", "Lower the job's priority."),
    Option("hold", "H", None, "Wait until `marea release`."),
    Option("begin", "b", "WHEN", "Start no sooner than now+2hours, 16:00 or 2030-01-31T08:00."),
    Option("dependency", "d", "TYPE:ID,…", "Wait for other jobs, as in afterok:12:13."),
    Option("array", "a", "INDICES", "One job for each index; 0-99%10 runs ten at a time."),
    Option("requeue", None, None, "Allow the job to be run again (the default)."),
    Option("no-requeue", None, None, "Never run the job again."),
    Option("output", "o", "PATTERN", "File for its output; by default marea-%j.out."),
    Option("error", "e", "PATTERN", "File for its standard error; by default, the output file."),
    Option("input", "i", "PATTERN", "File for its standard input."),
    Option("open-mode", None, "MODE", "truncate (the default) or append."),
    Option("chdir", "D", "FOLDER", "Run in this folder; by default, the current one."),
    Option("export", None, "VARIABLES", "ALL (the default), NONE, or [ALL,]NAME[=VALUE],…"),
    Option("signal", None, "[B:]SIG[@SEC]", "Signal before the limit; B: the script alone."),
    Option("wrap", None, "LINE", "Run this shell line once, in place of a script."),
    Option("ignore-pbs", None, None, "Pass over the script's #PBS lines."),
)
# fmt: on
