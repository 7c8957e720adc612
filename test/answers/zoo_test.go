// Package answers looks for wrong answers, with devices whose true behaviour is known.
package answers

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"twice/internal/packet/frame"
	"twice/internal/results"
	"twice/internal/summary"
)

// traffic is what a batch of devices is measured with.
type traffic struct {
	ip   int
	tcp  bool
	rate float64 // 0 for "max"
}

func randomTraffic(r *rand.Rand) traffic {
	return traffic{ip: pick(r, 4, 6), tcp: pick(r, false, true), rate: pick(r, 0.0, 0, 120_000)}
}

func (t traffic) protocol() string { return map[bool]string{false: "udp", true: "tcp"}[t.tcp] }

// length is that of a frame without its FCS, as tc counts it.
func (t traffic) length() float64 { return float64(frame.MinSize(t.ip, t.tcp, false) - 4) }

func (t traffic) keys() string {
	rate := "max"
	if t.rate > 0 {
		rate = fmt.Sprint(t.rate, "pps")
	}
	return fmt.Sprintf("traffic = { ip = %d, protocol = %q, rate = %q }\n", t.ip, t.protocol(), rate)
}

// specimen is a device with up to two traits. Without any it is sound.
type specimen struct {
	cost float64 // of a packet, relative to the baseline's

	limit         float64 // packets a second
	bucket, queue float64 // bytes; without a queue the limit is a policer
	stalled       float64 // share of the time

	// Shares of the frames.
	loss, blocked, copies, damaged, rewritten float64
	damage, rewrite                           edit
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

// between draws evenly on a scale of logarithms.
func between(r *rand.Rand, low, high float64) float64 {
	return low * math.Pow(high/low, r.Float64())
}

func randomSpecimen(r *rand.Rand, t traffic, stalls bool) specimen {
	s := specimen{cost: pick(r, 1, between(r, 1.1, 3))}
	some := func() float64 { return pick(r, 0.05, between(r, 0.05, 0.6)) }
	limit := func() {
		s.limit, s.bucket = math.Round(between(r, 10_000, 80_000)), math.Round(between(r, 4<<10, 1<<20))
	}
	traits := []func(){
		limit,
		func() { limit(); s.queue = math.Round(between(r, 20<<10, 10<<20)) },
		func() { s.loss = some() },
		func() { s.blocked = some() },
		func() { s.copies = pick(r, 1, some()) },
		func() { s.damaged, s.damage = pick(r, 1, some()), pick(r, damages(t)...) },
		func() { s.rewritten, s.rewrite = pick(r, 1, some()), pick(r, rewrites(t)...) },
	}
	if stalls {
		traits = append(traits, func() { s.stalled = between(r, 0.02, 0.4) })
	}
	for _, i := range r.Perm(len(traits))[:pick(r, 0, 1, 1, 2)] {
		traits[i]()
	}
	return s
}

func (s specimen) String() string {
	parts := []string{fmt.Sprintf("cost %.2f", s.cost)}
	for name, v := range map[string]float64{
		"limit": s.limit, "bucket": s.bucket, "queue": s.queue, "stalled": s.stalled, "loss": s.loss,
		"blocked": s.blocked, "copies": s.copies, s.damage.name: s.damaged, s.rewrite.name + ",": s.rewritten,
	} {
		if v > 0 {
			parts = append(parts, fmt.Sprintf("%s %.3g", strings.TrimSuffix(name, ","), v))
		}
	}
	slices.Sort(parts)
	return strings.Join(parts, ", ")
}

// owed returns the doubts of which the device must get one, or nil if it does its baseline's job.
func (s specimen) owed() (codes []results.Code) {
	for code, share := range map[results.Code]float64{
		results.OverBlocking: s.loss + s.blocked, results.Duplicates: s.copies,
		results.DamagedFrames: s.damaged, results.DifferentDelivery: s.rewritten,
	} {
		if share > 0 {
			codes = append(codes, code)
		}
	}
	return codes
}

// sound reports whether the device is to get no doubt.
func (s specimen) sound() bool { return s.owed() == nil && s.stalled == 0 }

// mistake says what is wrong with an answer, or returns "". rate is the true one, or 0 if unknown.
func (s specimen) mistake(c *summary.Case, rate float64) string {
	owed := s.owed()
	for _, code := range c.Doubts.Tripping() {
		if !slices.Contains(owed, code) {
			return fmt.Sprintf("it is accused of %s", code)
		}
	}
	if owed != nil {
		if !slices.ContainsFunc(owed, c.Doubts.Has) {
			return fmt.Sprintf("it has none of %v", owed)
		}
		return ""
	}
	if c.Doubts.Has(results.Stall) { // its own, or the machine's
		return ""
	}
	switch verdict := c.Versus.Verdict; {
	case rate > 0 && math.Abs(*c.Median/rate-1) > 0.05:
		return fmt.Sprintf("it reads %.0f pps, not %.0f", *c.Median, rate)
	case s.limit > 0 && c.Limit != results.LimitDUT:
		return fmt.Sprintf("its limit is %s", c.Limit)
	case s.limit > 0 && verdict != summary.Slower, verdict == summary.Faster && s.cost > 1:
		return fmt.Sprintf("it is %s", verdict)
	}
	return ""
}

// tally counts the answers of a search.
type tally struct {
	devices, wrong, sound, doubted int
	doubts                         []string // of the sound ones
}

// add judges one answer, and returns its mistake.
func (t *tally) add(s specimen, c *summary.Case, rate float64, excused ...results.Code) string {
	t.devices++
	if s.sound() {
		t.sound++
		// A limiter does discard, and the doubt says no more than that.
		excused = append(excused, results.DeviceDiscards)
		if slices.ContainsFunc(c.Doubts, func(d results.Doubt) bool { return !slices.Contains(excused, d.Code) }) {
			t.doubted, t.doubts = t.doubted+1, append(t.doubts, fmt.Sprint(s, c.Doubts))
		}
	}
	mistake := s.mistake(c, rate)
	if mistake == "" {
		return ""
	}
	t.wrong++
	return fmt.Sprintf("%v: %s; it has the doubts %v", s, mistake, c.Doubts)
}
