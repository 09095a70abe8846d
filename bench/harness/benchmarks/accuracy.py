"""The copies that each method finds, and the distinct pictures that it confuses."""

from dataclasses import replace

from ..accuracy import tables
from ..accuracy.corpus import edited_corpus, hard_cases
from ..accuracy.method import Method
from ..accuracy.ours import NAMES, Ours
from ..accuracy.outcome import measure, measure_family
from ..accuracy.peers import hashes_of, peers
from ..accuracy.plot import plot
from ..collection import Collection
from ..report import Table
from ..server import lookaliked
from ..session import RESULTS, Session


def run(session: Session) -> list[Table]:
    """Edited copies found and wrong pairs, against imagehash and pdqhash"""
    corpus, hard = edited_corpus(session), hard_cases(session)
    corpus_key = corpus.folder.name, [photo.digest for photo in corpus.originals]
    peer_hashes = hashes_of(session, corpus.files, corpus_key)
    peer_hashes |= hashes_of(session, hard.files, hard.folder.name)
    files = corpus.files + hard.files

    with lookaliked(replace(session, server_cpus=session.all_cpus)) as server:
        collections = [Collection(server.client, algorithm, algorithm) for algorithm in NAMES]
        ours = [Ours(session, collection, files, widen=True) for collection in collections]
        methods: list[Method] = [*ours, *peers(peer_hashes)]
        outcomes = [measure(method, corpus) for method in methods]
        families = {
            name: [measure_family(method, pictures, hard.copies[name]) for method in methods]
            for name, pictures in hard.pictures.items()
        }

    defaults = {method.name: method.threshold for method in methods}
    clean = {outcome.method.name: outcome.clean_threshold for outcome in outcomes}
    plot_file = RESULTS / f"accuracy-{session.half}-{session.seed}{'-quick' * session.quick}.svg"
    plot_file.write_text(plot(outcomes[: len(ours)], outcomes[len(ours) :]))

    hard_table = tables.families("Hard cases at the default thresholds", families, defaults)
    featureless = (f"{each.name}, {len(set(hard.files) - set(each.hashes))}" for each in ours)
    hard_table.notes.append(f"Featureless, and so matching nothing: {'; '.join(featureless)}.")
    targets = tables.Targets("Accuracy against its targets", outcomes[0])
    targets.against(outcomes[len(ours) :])
    targets.notes += [
        f"Half `{session.half}`, seed {session.seed}: {corpus.edited} pictures edited, "
        f"among {len(corpus.originals)} originals.",
        f"The plot is {plot_file}. The pictures are in {corpus.folder} and {hard.folder}.",
    ]
    return [
        tables.shares("Share found at the default thresholds", outcomes, list(defaults.values())),
        tables.shares("Share found with no wrong pair", outcomes, list(clean.values())),
        tables.tails(outcomes),
        hard_table,
        tables.families("Hard cases at the thresholds that suit the photos", families, clean),
        targets,
    ]
