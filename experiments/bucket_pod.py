"""Starts many hosts at once on an empty stand-in bucket, and checks that one prepares each split and that all finish.

    python -m experiments.bucket_pod [--hosts=16] [--config.KEY=VALUE ...]

The bucket allows one write a second to a name, and adds 50 ms to each request. Each host takes up to 0.9 GB.
"""

import argparse
import collections
import time
from collections.abc import Sequence

from experiments.faults import SMALL_RUN
from experiments.local_bucket import LocalBucket
from experiments.local_pod import LocalPod


def run(hosts: int, arguments: Sequence[str], latency: float = 0.05) -> None:
    places = "--workdir=gs://bucket/run", "--config.data.records=gs://bucket/records"
    with LocalBucket(latency) as bucket:
        started = time.monotonic()
        statuses, outputs = LocalPod([*arguments, *places], hosts, 1, lambda _: bucket.environment).wait(1800)
    if any(statuses):
        raise SystemExit(f"The hosts ended with {statuses}:\n" + "\n".join(dict.fromkeys(outputs)))
    writes = [each for each in bucket.log if each.method in ("POST", "PUT") and each.name.startswith("records/")]
    claims = collections.Counter(each.status for each in writes if each.name.endswith(".lock"))
    stored = collections.Counter(each.name for each in writes if each.status == 200 and not each.name.endswith(".lock"))
    if twice := [name for name, count in stored.items() if count > 1]:
        raise SystemExit(f"{len(twice)} files were prepared more than once, such as {twice[0]}.")
    print(
        f"All {hosts} hosts finished, in {time.monotonic() - started:.0f} s. Each of the records' {len(stored)} files "
        f"was written once. The bucket refused {claims[412]} claims as taken and {claims[429]} as too fast."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--hosts", type=int, default=16)
    options, overrides = parser.parse_known_args()
    short = "--config.train.steps=4", f"--config.train.batch_size={2 * options.hosts}"
    run(options.hosts, [*SMALL_RUN, *short, *overrides])
