"""One single-threaded rank against several, beside PyTorch's DistributedDataParallel.

python benchmarks/scaling.py [--ranks 2] [--rounds 3] [CONFIG ...]
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

from race import HERE, NNCTL, timed, write_datasets

MPIEXEC = str(Path(sys.executable).with_name("mpiexec"))


def ours(config: Path, ranks: int) -> float:
    printed, _ = timed(
        [MPIEXEC, "-n", str(ranks), *NNCTL, "train", config.name, "--set", "train.threads=1"], config.parent
    )
    log = (config.parent / json.loads(printed)["run"] / "metrics.jsonl").read_text().splitlines()
    return median(json.loads(line)["seconds"] for line in log[1:])


def theirs(config: Path, ranks: int) -> float:
    launcher = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    printed, _ = timed([*launcher, str(HERE / "peers.py"), "torch", config.name], config.parent)
    return median(json.loads(printed)["epoch_seconds"][1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("configs", nargs="*", type=Path, default=[HERE / "workloads/convnet.yaml"])
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print(f"{'epoch s':12}{'1 rank':>9}{f'{args.ranks} ranks':>9}{'PyTorch':>9}   speed-up, ahead of PyTorch")
    with tempfile.TemporaryDirectory() as scratch:
        write_datasets(Path(scratch))
        for config in (Path(shutil.copy(source, scratch)) for source in args.configs):
            rounds = [
                (ours(config, 1), ours(config, args.ranks), theirs(config, args.ranks)) for _ in range(args.rounds)
            ]
            one, several, peer = map(median, zip(*rounds, strict=True))
            print(f"{config.stem:12}{one:9.3f}{several:9.3f}{peer:9.3f}   {one / several:.2f}x, {peer / several:.2f}x")


if __name__ == "__main__":
    main()
