import random

from crawler.hosts.health import (
    Answered,
    Failing,
    Refused,
    Served,
    Unreachable,
    after,
    is_dead,
    is_stranded,
)
from crawler.options.settings import Settings
from crawler.records.rounds import REST, Health

SETTINGS = Settings(delay=0.25, backoff_base=1, backoff_cap=8, max_attempts=4, outage_patience=60)
OK, UP = Answered("https", 200), Health(answered="https")


def through(health, *timeline):
    for now, event in timeline:
        health = after(health, event, now, SETTINGS)
    return health


def refused(*times):
    return [(now, Unreachable("https", now)) for now in times]


def test_a_host_that_worked_goes_down_backs_off_and_comes_back():
    pauses = [through(UP, *refused(*range(100, 100 + n))).paused_until for n in range(1, 6)]
    assert pauses == [101, 103, 106, 111, 112]
    down = through(UP, *refused(100, 101))
    assert down.down_since == 100
    assert [is_stranded(down, now, SETTINGS) for now in (159, 161)] == [False, True]
    back = through(down, (170, OK))
    assert (back.down_since, back.strikes, back.back_at) == (None, 0, 170)


def test_a_host_that_we_have_given_up_on_rests_however_short_the_backoff():
    hasty = Settings(backoff_base=0.1, backoff_cap=0.1, outage_patience=1)
    down = UP._replace(down_since=100, strikes=1)
    for event in (Unreachable, lambda _, at: Refused(at), lambda _, at: Failing(at)):
        pauses = [after(down, event("https", at), at, hasty).paused_until - at for at in (101, 102)]
        assert [round(pause, 2) for pause in pauses] == [0.1, REST]


def test_requests_that_were_in_flight_together_are_one_strike():
    together = [(100 + n / 10, Unreachable("https", sent_at=99)) for n in range(8)]
    assert through(UP, *together).strikes == 1


def test_a_host_that_never_answered_is_dead_for_a_while_and_never_down():
    assert not is_dead(through(Health(), *refused(1, 2, 4)), 5, SETTINGS)
    dead = through(Health(), *refused(1, 2, 4, 9))
    assert [is_dead(dead, now, SETTINGS) for now in (10, 100)] == [True, False]
    assert dead.down_since is None


def test_a_host_that_serves_only_the_other_scheme_is_not_struck():
    assert through(UP, (5, Unreachable("http", 5))) == UP


def test_pushing_back_pauses_and_slows_once_and_good_answers_undo_it():
    busy = Answered("https", 429, retry_after=30)
    slowed = through(UP, (100, busy), (101, busy))
    assert (slowed.paused_until, slowed.slowdown) == (131, 0.5)
    assert through(slowed, (200, busy)).slowdown == 1
    assert through(slowed, *[(200, OK)] * 20).slowdown == 0
    assert through(UP, (100, Answered("https", 500))) == UP
    assert is_stranded(through(UP, (0, busy._replace(retry_after=61))), 0, SETTINGS)


def test_a_brief_pause_is_sat_out_even_with_no_patience():
    impatient = Settings(outage_patience=0)
    pauses = [UP._replace(paused_until=100 + seconds) for seconds in (1, 3)]
    assert [is_stranded(paused, 100, impatient) for paused in pauses] == [False, True]


def test_whatever_happens_a_pause_never_shortens_and_a_good_answer_ends_an_outage():
    chance, health = random.Random(7), Health()
    for now in range(1, 3000):
        status = chance.choice([200, 404, 429, 500, 503])
        answer = Answered("https", status, chance.choice([None, 20]))
        event = chance.choice([answer, Unreachable("https", now - chance.randrange(3))])
        before, health = health, after(health, event, now, SETTINGS)
        assert health.paused_until >= before.paused_until
        assert 0 <= health.slowdown <= 2
        assert not (event is answer and status in (200, 404) and health.down_since)


def test_only_a_page_that_is_accepted_after_a_ban_ends_it():
    settings, known = Settings(), Health(answered="http")
    banned = after(known, Refused(sent_at=9), 10, settings)
    assert after(banned, Refused(sent_at=9.5), 10.1, settings) == banned
    assert after(banned, Answered("http", 200), 11, settings) == banned
    assert after(banned, Served(sent_at=9), 11, settings) == banned
    served = after(banned, Served(sent_at=11), 12, settings)
    assert (served.banned, served.down_since, served.strikes) == (False, None, 0)


def test_strikes_while_our_network_is_down_kill_no_host():
    settings, health = Settings(), Health()
    for now in range(1, 20):
        health = after(health, Failing(now), now, settings)
    assert not is_dead(health, 19, settings)
    health = after(health, Unreachable("http", 30), 30, settings)
    assert (health.strikes, health.down_since) == (1, None)
