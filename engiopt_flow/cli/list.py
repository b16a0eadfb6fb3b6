"""engiopt list"""

import argparse
import json
import sys
from collections.abc import Sequence

from engiopt_flow.plugins.registry import catalogue


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("engiopt list", description="Show what is installed.")
    parser.add_argument("--json", action="store_true", help="Print one JSON document.")
    as_json = parser.parse_args(arguments).json
    found = catalogue()
    listing = {
        heading: [
            {"name": entry.name, "summary": entry.summary(), "provider": entry.provider}
            for entry in found.entries[kind]
        ]
        for kind, heading in (("generator", "generators"), ("task", "problems"))
    }
    if as_json:
        print(json.dumps(listing | {"broken": found.broken}, indent=2))
        return
    for heading, entries in listing.items():
        print(heading.capitalize())
        for entry in entries:
            own = entry["provider"].endswith("(engiopt_flow.plugins.builtin)")
            origin = "" if own else f" [{entry['provider']}]"
            clash = sum(other["name"] == entry["name"] for other in entries) > 1
            print(f"  {entry['name']:17} {entry['summary']}{origin}{' [name clash]' * clash}")
        print()
    print("See a generator's options with: engiopt run --generator NAME --help")
    for provider, reason in found.broken.items():
        print(f"The plugin {provider} failed to load: {reason}", file=sys.stderr)
