"""Every race against a peer, one after another: what ``make race`` runs."""

import sys

from benchmarks import few_components, image_features, per_shape, time_to_answer
from benchmarks.timing import create_parser


def main() -> None:
    options = create_parser(__doc__, fresh=True).parse_args()
    for script in time_to_answer, few_components, per_shape:
        script.main(sys.argv[1:])
    image_features.main(["--small"] * options.small)


if __name__ == "__main__":
    main()
