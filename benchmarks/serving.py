"""Time a scoring server on loopback: one row's latency, and requests a second from 32 clients.

    nnctl serve RUN --port 8000          (or: mlflow models serve -m MODEL --port 8000 --env-manager local)
    python benchmarks/serving.py TABLE.csv --drop TARGET [--port 8000] [--requests 3000] [--malformed 0.1]

Each request is one row of the table, as `dataframe_records`. The clients are plain sockets in one event loop, so that
they leave the cores to the server.
"""

import argparse
import asyncio
import json
import random
import re
import time
from collections import Counter
from statistics import median

import pandas as pd

CLIENTS = 32


def malformed(body: bytes, rng: random.Random) -> bytes:
    """Cut short, with a byte changed, or with a value of another kind."""
    place = rng.randrange(len(body))
    row = json.loads(body)["dataframe_records"][0]
    row[rng.choice(list(row))] = rng.choice([[1, [2]], {"a": 1}, "1,2.3", 10**400, 1e308, "\ud800", True])
    changed = body[:place] + rng.randbytes(1) + body[place + 1 :]
    return rng.choice([body[:place], changed, json.dumps({"dataframe_records": [row]}).encode()])


async def client(port: int, bodies: list[bytes], statuses: Counter[int]) -> list[float]:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    seconds = []
    for body in bodies:
        start = time.perf_counter()
        head = f"POST /invocations HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
        writer.write(f"{head}Content-Type: application/json\r\n\r\n".encode() + body)
        answer = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", answer)[1]))
        seconds.append(time.perf_counter() - start)
        statuses[int(answer.split()[1])] += 1
    writer.close()
    return seconds


async def measure(port: int, bodies: list[bytes]) -> None:
    statuses: Counter[int] = Counter()
    await asyncio.gather(*(client(port, bodies[:10], Counter()) for _ in range(CLIENTS)))  # to warm up
    latency = median(await client(port, bodies[:500], statuses))
    start = time.perf_counter()
    await asyncio.gather(*(client(port, bodies[number::CLIENTS], statuses) for number in range(CLIENTS)))
    rate = len(bodies) / (time.perf_counter() - start)
    print(f"median latency {1000 * latency:.2f} ms; {rate:,.0f} requests a second; statuses {dict(statuses)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table")
    parser.add_argument("--drop", nargs="*", default=[])
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--requests", type=int, default=3000)
    parser.add_argument("--malformed", type=float, default=0)
    args = parser.parse_args()
    rows = json.loads(pd.read_csv(args.table).drop(columns=args.drop).to_json(orient="records"))
    rng = random.Random(0)
    bodies = [json.dumps({"dataframe_records": [row]}).encode() for row in rng.choices(rows, k=args.requests)]
    asyncio.run(
        measure(args.port, [malformed(body, rng) if rng.random() < args.malformed else body for body in bodies])
    )


if __name__ == "__main__":
    main()
