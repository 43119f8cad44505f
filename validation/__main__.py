"""Run the validation suite. The table goes to standard output, and failures to standard error."""

import argparse
import sys

from validation.suite import CHECKS, run_check


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m validation", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the first few cases of each check")
    parser.add_argument("-k", default="", metavar="WORD", help="only checks whose name contains this")
    options = parser.parse_args()
    selected_checks = [check for check in CHECKS if options.k.lower() in check.name.lower()]
    if not selected_checks:
        parser.error(f"no check has {options.k!r} in its name")
    print("| Check | Deviation | Cases | Worst | Limit |\n|---|---|--:|--:|--:|")
    failure_count = 0
    for check in selected_checks:
        result = run_check(check, check.quick_case_count if options.quick else check.case_count)
        title = check.name + (" (FAILED)" if result.failures else "")
        for name, tolerance in check.tolerances.items():
            values = result.deviations.get(name, [])
            worst = f"{max(values):.1e}" if any(values) else "0"
            print(f"| {title} | {name} | {len(values)} | {worst} | {tolerance:g} |", flush=True)
            title = ""
        for failure in result.failures:
            print(f"{check.name}: {failure}", file=sys.stderr)
        failure_count += bool(result.failures)
    print(f"{len(selected_checks) - failure_count} checks passed, {failure_count} failed", file=sys.stderr)
    return 1 if failure_count else 0


if __name__ == "__main__":
    sys.exit(main())
