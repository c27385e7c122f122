"""`marea verify`: the queue's checks, and a comparison of runs with and without resizes.

Begin with `inquiry`. A `trial` is one run and `rehearsals` makes the checks; both start each
`process` in a `workspace`. `comparison` sets two runs side by side.
"""
