"""The metadata of a checkpoint of an earlier format, as the present one would have it."""

import json


def migrated(metadata: dict[str, str]) -> dict[str, str]:
    if metadata["format_version"] != "1":
        return metadata
    preprocessing = json.loads(metadata["preprocessing"])
    return metadata | {"preprocessing": json.dumps(preprocessing | {"reader_version": 1})}
