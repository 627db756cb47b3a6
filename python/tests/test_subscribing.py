"""Subscriptions, handlers, replays and pushes."""

import asyncio
import datetime as dt
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import eventually, numbers, rows, saved

import tabletide as tt

DAY = [dt.datetime(2027, 1, day, tzinfo=dt.UTC) for day in range(1, 7)]


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"offset": 4}, [4, 5]),
        ({"offset": "earliest", "stop": 2}, [0, 1]),
        ({"offset": -1}, []),
        ({"filter": [1, 4]}, [1, 4]),
        ({"filter": 3}, [3]),
        ({"filter": tt.Range(1, 3)}, [1, 2]),
        ({"filter": tt.Buckets(1, of=2)}, [1, 3, 5]),
        ({"filter": tt.Buckets(range(2), of=3)}, [0, 1, 3, 4]),
        ({"where": "n * 2 > 7"}, [4, 5]),
        ({"since": DAY[2], "until": "2027-01-05T00:00:00Z"}, [2, 3]),
        ({"since": int(DAY[5].timestamp()) * 10**9}, [5]),
    ],
    ids=str,
)
def test_rows_are_selected_and_keep_their_offsets(client, options, wanted):
    client.create_table("t", "ts timestamp(UTC), n int64", filter_column="n", time_column="ts")
    client.publish("t", {"ts": DAY, "n": range(6)})
    got = list(client.subscribe("t", follow=False, columns=["n"], **options))
    assert [offset for d in got for offset in d.offsets] == wanted
    assert [row for d in got for row in d.data.to_pylist()] == [{"n": n} for n in wanted]


def test_one_text_is_one_value_and_mistakes_are_refused(client):
    client.create_table("t", "sym symbol", filter_column="sym")
    client.publish("t", {"sym": ["A", "AB", "None"]})
    assert rows(client, "t", filter="AB", columns="sym") == {"sym": ["AB"]}
    for options in ({"filter": [None]}, {"filter": []}, {"offset": "soon"}, {"batch_size": 5}):
        with pytest.raises(tt.InvalidError):
            client.subscribe("t", **options)
    for options in ({"handler": asyncio.sleep}, {"filters": ["A"]}):
        with pytest.raises(TypeError):
            client.subscribe("t", **options)


def test_a_position_follows_what_was_processed(client):
    numbers(client, 2)
    with client.subscribe("t", "audit", 0) as subscription:
        delivery = subscription.poll(10)
        assert (delivery.subject, delivery.action, delivery.caught_up) == ("/t", "audit", True)
    with client.subscribe("t", "audit", auto_ack=False) as subscription:
        assert subscription.poll(10).offsets == range(2)
        assert subscription.poll(0.05) is None
    with client.subscribe("t", "audit") as subscription:
        assert subscription.start_offset == 0
        assert subscription.poll(10) and subscription.poll(0) is None
        assert (subscription.scanned, subscription.caught_up) == (2, True)
    with client.subscribe("t", "audit", 0) as subscription:
        assert subscription.start_offset == 2
        subscription.seek(0)
        assert subscription.poll(10).offsets == range(2)
        subscription.set_processed(1)
    assert saved(client, "audit") == 1
    client.unsubscribe("t", "audit")
    assert client.status()["subscriptions"] == []


def test_a_gap_is_raised_and_the_subscription_goes_on(client):
    numbers(client, storage="memory", retain_rows=2)
    subscription, seen = client.subscribe("t"), queue.Queue()
    client.subscribe("t", handler=lambda d: seen.put(d.offsets), on_gap=seen.put)
    unready = client.subscribe("t", handler=print)
    client.publish("t", {"n": range(5)})
    with pytest.raises(tt.GapError) as raised:
        next(subscription)
    assert (raised.value.offsets, next(subscription).offsets) == (range(3), range(3, 5))
    assert [seen.get(timeout=10), seen.get(timeout=10)] == [range(3), range(3, 5)]
    with pytest.raises(tt.GapError):
        unready.wait(10)
    assert client.subscribe("t", offset=1, reset_offset=True).skipped == range(1, 5)


def test_a_subscription_resumes_after_a_crash(server, client):
    numbers(client, 1)
    subscription = client.subscribe("t", offset=0)
    brittle = client.subscribe("t", reconnect=False)
    assert subscription.poll(10).offsets == range(1)
    server.kill()
    with pytest.raises(tt.UnavailableError):
        brittle.poll(10)
    assert subscription.poll(0.1) is None and not subscription.connected
    server.start()
    client.publish_row("t", 1)
    assert subscription.poll(10).offsets == range(1, 2)


def test_another_thread_ends_a_wait(client):
    numbers(client)
    sources = [client.subscribe("t", "a"), client.subscribe("t", "b"), tt.receiver()]
    ends = [sources[0].close, lambda: client.unsubscribe("t", "b"), sources[2].close]
    with ThreadPoolExecutor() as pool:
        for source, end in zip(sources, ends, strict=True):
            waiting = pool.submit(source.poll, None)
            with pytest.raises(TimeoutError):
                waiting.result(0.1)
            end()
            assert isinstance(waiting.exception(10), tt.ClosedError)
            assert list(source) == []


def test_a_handler_gathers_rows_and_outlives_its_variable(client):
    numbers(client)
    seen = queue.Queue()
    client.subscribe("t", "h", handler=lambda d: seen.put(d.offsets), batch_size=3, throttle=60)
    for n in range(3):
        client.publish_row("t", n)
    assert list(seen.get(timeout=10)) == [0, 1, 2]
    eventually(lambda: saved(client, "h") == 3)


@pytest.mark.parametrize("kind", [ZeroDivisionError, SystemExit])
def test_a_handlers_exception_reaches_the_user_and_its_rows_come_again(client, caplog, kind):
    def handler(delivery):
        if 1 in delivery.offsets:
            raise kind("mine")

    numbers(client, 1)
    handling = client.subscribe("t", "h", 0, handler=handler)
    eventually(lambda: saved(client, "h") == 1)
    client.publish_row("t", 1)
    eventually(lambda: handling.finished)
    assert 'raise kind("mine")' in caplog.text
    with pytest.raises(kind, match="mine"):
        handling.close()
    assert client.subscribe("t", "h").poll(10).offsets == range(1, 2)


def test_a_handler_may_close_itself(client):
    numbers(client)
    handling = client.subscribe("t", "h", handler=lambda _: handling.close())
    assert not handling.wait(0)
    client.publish_row("t", 0)
    assert handling.wait(10)
    assert saved(client, "h") == 1


def test_closing_waits_for_a_running_handler(client):
    numbers(client, 1)
    entered, released = threading.Event(), threading.Event()
    handling = client.subscribe("t", "h", 0, handler=lambda _: (entered.set(), released.wait()))
    assert entered.wait(10)
    with ThreadPoolExecutor() as pool:
        closing = pool.submit(handling.close)
        with pytest.raises(TimeoutError):
            closing.result(0.3)
        released.set()
    assert saved(client, "h") == 1


def test_cancelling_an_async_wait_loses_nothing(client):
    async def read(subscription):
        got, cancelled = [], 0
        for n in range(100):
            waiting = asyncio.ensure_future(anext(subscription))
            await asyncio.sleep(0)
            client.publish_row("t", n)
            await asyncio.sleep(n % 3 / 2000)
            cancelled += waiting.cancel()
            await asyncio.wait([waiting])
            got += [] if waiting.cancelled() else waiting.result().offsets
        assert cancelled > 0
        async with subscription:
            return got + [offset async for d in subscription for offset in d.offsets]

    numbers(client)
    assert asyncio.run(read(client.subscribe("t", "a", 0, stop=100))) == list(range(100))
    assert saved(client, "a") == 100


def test_a_wait_that_its_event_loop_left_behind_loses_nothing(client, caplog):
    numbers(client)
    subscription = client.subscribe("t")
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(anext(subscription), 0.05))
    client.publish_row("t", 0)
    assert subscription.poll(10).offsets == range(1)
    assert caplog.text == ""


def test_a_replay_merges_by_time_and_keeps_pace(client):
    for table, days in {"a": DAY[::2], "b": DAY[1::2]}.items():
        client.create_table(table, "ts timestamp(UTC)", time_column="ts")
        client.publish(table, {"ts": days})
    merged = [(d.subject, *d.times) for d in client.replay(["b", "a"], since=DAY[1], until=DAY[4])]
    nanos = [int(day.timestamp()) * 10**9 for day in DAY]
    assert merged == [("/b", nanos[1]), ("/a", nanos[2]), ("/b", nanos[3])]
    with client.replay("a", speed=1) as slow:
        assert len(slow.poll(10)) == 1 and slow.poll(0.05) is None


def test_a_push_reaches_a_receiver(client):
    numbers(client, 4, filter_column="n")
    with tt.receiver() as receiver:
        push = ("127.0.0.1", receiver.port, "t", "feed")
        assert client.publish_table(*push, offset=0, filter=[1, 3]) == ["n"]
        client.publish_table(*push, allow_exists=True)
        delivery = receiver.poll(10)
        assert (delivery.action, delivery.offsets) == ("feed", [1, 3])
        client.stop_publish_table(*push)
    assert client.status()["subscriptions"] == []
