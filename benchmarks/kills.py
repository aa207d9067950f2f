"""Twenty simulated doctors answer while a server of two processes is killed with SIGKILL, again and again.

python -m benchmarks.kills [--kills 100] [--database-url URL]

It fails if an acknowledged answer is lost or counted twice, if a job is left unfinished, or if the final risks differ
from a rebuild's by 1e-4.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.harness.options import create_parser
from nearkin.core.settings import Settings
from tests.services.operations.crashes import CrashScenario


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--database-url", help="of an empty PostgreSQL database; by default, SQLite")
    options = parser.parse_args()
    kill_count = options.kills
    with tempfile.TemporaryDirectory() as directory:
        scenario = CrashScenario(Settings(data_dir=Path(directory), database_url=options.database_url))
        result = scenario.run_scenario(
            kill_count, lambda progress: print(f"{progress.kill_count} of {kill_count}", end="\r", file=sys.stderr)
        )
    for name, value in vars(result).items():
        print(f"{name.replace('_', ' '):<26}{value:g}")


if __name__ == "__main__":
    main()
