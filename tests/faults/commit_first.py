"""A scorer that commits offsets before outputs, to verify that the audit detects the loss."""

from fraudstream.cli.main import main
from fraudstream.runtime.committer import TransactionalCommitter

commit = TransactionalCommitter.commit


def commit_first(committer, topic, consumer, outputs, *offsets_and_metadata):
    commit(committer, topic, consumer, [], *offsets_and_metadata)
    commit(committer, topic, consumer, outputs, *offsets_and_metadata)


if __name__ == "__main__":
    TransactionalCommitter.commit = commit_first
    main()
