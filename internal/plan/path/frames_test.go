package path

import (
	"strings"
	"testing"

	"twice/internal/experiment"
	"twice/internal/packet/frame"
)

func planned(t *testing.T, text string) *Path {
	e, err := experiment.Parse("x.toml", ".", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return Plan(For(e.Measure.Kind, e.Cases, nil, true), e.Cases[0])
}

func TestStreamsInUnlikeStatesShareNoFlow(t *testing.T) {
	const few = "traffic = { state = 'established', src = '198.18.0.9', src_port = '1-3000', dst_port = 80 }\n"
	for _, further := range []string{
		"a = { state = 'unreplied', flows = 1000 }",
		"a = { expect = 'drop', flows = 500, dscp = 1 }",
		"a.state = 'new', b.state = 'new'",
	} {
		p, sender := planned(t, strings.Replace(few, "80 }", "80, streams = { "+further+" } }", 1)), map[frame.Header]int{}
		if err := p.CheckFrames(); err != nil {
			t.Fatal(err)
		}
		for i, s := range p.Frames(1)[:len(p.Streams)] {
			for flow := range s.Flows {
				header := frame.HeaderOf(frame.Sample(s, 0, 0, flow))
				if other, taken := sender[header]; taken {
					t.Fatalf("%s: the streams %d and %d both send %v", further, other, i, header)
				}
				sender[header] = i
			}
		}
	}
	err := planned(t, strings.Replace(few, "80 }", "80, streams.a.state = 'unreplied' }", 1)).CheckFrames()
	if err == nil || !strings.Contains(err.Error(), "hold only 1000 of the 2000") {
		t.Errorf("got %v", err)
	}
}

func TestWeightsCountFramesOnALinkOfKnownSpeed(t *testing.T) {
	const speed = 1e9
	rates, err := planned(t, "traffic = { size = 105, weight = 3, streams.a.size = 1480 }").Rates(speed, false)
	if bits := 8 * (125*rates[0] + 1500*rates[1]); err != nil || int(rates[0]/rates[1]+0.5) != 3 || int(bits/1e3+0.5) != speed/1e3 {
		t.Errorf("%v, %v", rates, err)
	}
}
