import json

import pyarrow.parquet as pq

from tests.support.environment import run_cli


def run_replay(deployment, text, *options):
    table = deployment.directory / "rows.csv"
    table.write_text(text)
    topic = f"{deployment.input}-new"
    reach = ("--bootstrap-servers", deployment.bootstrap, "--client", deployment.client)
    run_cli("replay", table, "--topic", topic, *reach, *options)
    return sorted(deployment.cluster.read(topic), key=lambda message: message.timestamp())


def test_rows_are_numbered_across_loops_and_lose_their_label(deployment):
    messages = run_replay(deployment, "Amount,is_fraud\n1.5,0\n2.5,1\n", "--loop", "--limit", "5")
    records = sorted((json.loads(m.value()) for m in messages), key=lambda r: r["transaction_id"])
    assert records == [{"transaction_id": str(n), "Amount": 1.5 + n % 2} for n in range(5)]


def test_a_rate_is_never_exceeded_and_a_files_own_ids_are_kept(deployment):
    rows = "".join(f"t{n},1.5\n" for n in range(30))
    messages = run_replay(deployment, f"transaction_id,Amount\n{rows}", "--rate", "20")
    assert {json.loads(m.value())["transaction_id"] for m in messages} == {
        f"t{n}" for n in range(30)
    }
    assert messages[-1].timestamp()[1] - messages[0].timestamp()[1] >= 500


def test_a_restarted_loop_continues_with_its_labels_and_both_topics_export(deployment):
    text = "transaction_id,timestamp,card_id,amount,is_fraud\n" + "".join(
        f"t{n},2025-01-0{n + 1} 10:00:00,c{n % 3},1.5,{int(n == 1)}\n" for n in range(5)
    )
    topic, labels_topic = f"{deployment.input}-new", f"{deployment.input}-labels"
    options = ("--loop", "--limit=7", "--labels-topic", labels_topic, "--label-delay=2d")
    run_replay(deployment, text, *options)
    deployment.cluster.send(topic, [b"another producer's record"] * 900)
    messages = [message for message in run_replay(deployment, text, *options) if message.key()]
    placements = {(json.loads(m.value())["card_id"], m.key(), m.partition()) for m in messages}
    assert len(placements) == 3

    def export_times(name):
        path = deployment.directory / f"{name}.parquet"
        connection = ("--bootstrap-servers", deployment.bootstrap, "--client", deployment.client)
        run_cli("export", "--topic", name, "--out", path, *connection)
        rows = pq.read_table(path).to_pylist()
        assert len({row["transaction_id"] for row in rows}) == len(rows)
        return sorted(int(row["timestamp"][8:10]) for row in rows)

    assert export_times(topic) == list(range(1, 15))
    assert export_times(labels_topic) == [2, 7, 12]


def test_batches_fit_a_topic_with_a_small_size_limit(deployment):
    deployment.cluster.create_topic(f"{deployment.input}-new", max_message_bytes=5000)
    messages = run_replay(deployment, "Amount\n" + "1.5\n" * 3000)
    assert sorted(int(json.loads(m.value())["transaction_id"]) for m in messages) == [*range(3000)]
