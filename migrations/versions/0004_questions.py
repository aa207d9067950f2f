"""A question records its data version and erased cards, and exists for every standing answer."""

from datetime import timedelta

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    with op.batch_alter_table("questions") as batch_op:
        batch_op.add_column(sa.Column("data_version", sa.Integer(), server_default="0", nullable=False))
        batch_op.add_column(sa.Column("erased_aliases", sa.JSON(), server_default="[]", nullable=False))
        batch_op.drop_constraint(op.f("uq_questions_cohort_id_account_id_patient_key"), type_="unique")
        batch_op.create_index(
            op.f("ix_questions_cohort_id_account_id_patient_key"), ["cohort_id", "account_id", "patient_key"]
        )
    _restore_questions()
    op.execute(
        "UPDATE questions SET data_version = COALESCE((SELECT MAX(sequence) FROM entries WHERE kind = 'build' "
        "AND entries.cohort_id = questions.cohort_id AND entries.created_at <= questions.asked_at), 0)"
    )


def _restore_questions() -> None:
    """A rebuild used to delete the question of an answer that a filter or a correction had outdated."""
    connection, metadata = op.get_bind(), sa.MetaData()
    entries, questions = (sa.Table(name, metadata, autoload_with=connection) for name in ("entries", "questions"))
    retractions = connection.execute(sa.select(entries).filter_by(kind="retraction"))
    retracted = {(entry.cohort_id, entry.content["answer"]) for entry in retractions}
    question_ids = set(connection.scalars(sa.select(questions.c.id)))
    rows = [
        {
            "id": entry.content["question"],
            "cohort_id": entry.cohort_id,
            "account_id": entry.author_id,
            "patient_key": entry.content["patient"],
            "shown_keys": entry.content["shown"],
            "state": "answered",
            "asked_at": entry.created_at - timedelta(seconds=entry.content["seconds"]),
            "leased_until": entry.created_at,
            "closed_at": entry.created_at,
            "answer_sequence": entry.sequence,
        }
        for entry in connection.execute(sa.select(entries).filter_by(kind="answer"))
        if entry.content["question"] not in question_ids and (entry.cohort_id, entry.sequence) not in retracted
    ]
    if rows:
        connection.execute(sa.insert(questions), rows)
