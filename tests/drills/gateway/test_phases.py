from hypothesis import given
from hypothesis import strategies as st

from fleetdrill.drills.gateway.phases import absences_of, phases_of
from fleetdrill.drills.gateway.relay import LinkState
from fleetdrill.drills.scenario.faults import Blackhole, Outage, PowerCut
from fleetdrill.drills.scenario.plan import Hit


def hit(kind, start_s, end_s):
    return Hit(kind(), 0, start_s, end_s)


def test_faults_inside_an_outage_keep_their_order_and_share_the_hold():
    hits = [hit(PowerCut, 30, 330), hit(Outage, 10, 7200), hit(Blackhole, 7000, 9000)]
    (absence,) = absences_of(hits)
    phases = phases_of(absence, 111)
    assert [(p.start_s, p.link, p.has_power, p.real_s) for p in phases] == [
        (10, LinkState.CUT, True, 20),
        (30, LinkState.CUT, False, 1),
        (330, LinkState.CUT, True, 30),
        (7000, LinkState.CUT, True, 30),
        (7200, LinkState.BLACKHOLE, True, 30),
    ]


def test_an_instant_power_cut_is_played():
    (absence,) = absences_of([hit(Outage, 0, 10), hit(PowerCut, 5, 5)])
    assert [phase.has_power for phase in phases_of(absence, None)] == [True, False, True]


spans = st.tuples(st.sampled_from([Outage, Blackhole, PowerCut]), *[st.integers(0, 5000)] * 2)


@given(st.lists(spans, min_size=1, max_size=6), st.integers(1, 300))
def test_no_absence_outlasts_the_hold_or_its_true_length(drawn, hold_s):
    back_s = -1
    for absence in absences_of([hit(kind, at, at + lasts) for kind, at, lasts in drawn]):
        phases = phases_of(absence, hold_s)
        assert phases[0].start_s > back_s
        back_s = phases[-1].end_s
        assert sum(phase.real_s for phase in phases) <= hold_s + 1e-6
        assert all(0 < phase.real_s <= phase.lasts_s for phase in phases)
        assert not any(phase.is_compressed for phase in phases_of(absence, None))
