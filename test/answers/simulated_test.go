package answers

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"twice/internal/experiment"
	"twice/internal/summary"
	"twice/internal/testenv/memlab"
	"twice/internal/trial/runner"
)

const (
	plainCapacity = 600_000
	ring          = 256
	stallEvery    = 170 * time.Millisecond
)

func (s specimen) simulated(t traffic) memlab.Device {
	return memlab.Device{
		Capacity: plainCapacity / s.cost, Noise: 0.03, Queue: ring,
		Stall: time.Duration(s.stalled * float64(stallEvery)), StallEvery: stallEvery,
		Loss: s.loss, Blocked: s.blocked, Copies: s.copies,
		Shaper: memlab.Shaper{Rate: s.limit, Bucket: s.bucket / t.length(), Queue: s.queue / t.length()},
		Alter: func(b []byte, r *rand.Rand) []byte {
			if r.Float64() < s.rewritten {
				b = s.rewrite.apply(b, t)
			}
			if r.Float64() < s.damaged {
				b = s.damage.apply(b, t)
			}
			return b
		},
	}
}

// simulatedRate is what the device sustains, or 0 where a stall and a limit make that hard to say.
func (s specimen) simulatedRate(t traffic) float64 {
	if s.stalled > 0 && s.limit > 0 {
		return 0
	}
	rate := min(cmp.Or(s.limit, plainCapacity), plainCapacity/s.cost) * (1 - s.stalled)
	if t.rate == 0 {
		return rate
	}
	// The ring keeps some frames through each stall.
	return min(rate, t.rate, t.rate*(1-s.stalled)+ring/stallEvery.Seconds())
}

func TestAThousandSimulatedDevices(t *testing.T) {
	const batches, perBatch = 125, 8
	var (
		runs  errgroup.Group
		mu    sync.Mutex
		total tally
	)
	runs.SetLimit(16) // they mostly wait
	for seed := range uint64(batches) {
		r, dir := rand.New(rand.NewPCG(seed, 13)), t.TempDir()
		load := randomTraffic(r)
		text := "measure = { rounds = 2, duration = '500ms' }\n" + load.keys() + "[[case]]\nname = 'plain'\n"
		specimens := map[string]specimen{"plain": {cost: 1}}
		for i := range perBatch {
			specimens[fmt.Sprint(i)] = randomSpecimen(r, load, true)
			text += fmt.Sprintf("[[case]]\nname = '%d'\nsteps.dut.startup = 'set-up'\n", i)
		}
		lab := &memlab.Lab{Seed: seed, Live: pick(r, 1, 3, 12)}
		lab.Device = func(c *experiment.Case, _ int) memlab.Device { return specimens[c.Name].simulated(load) }
		runs.Go(func() error {
			if err := lab.Run(t.Context(), dir, text, runner.Options{Seed: seed, Strict: true}); err != nil {
				return fmt.Errorf("seed %d: %w", seed, err)
			}
			s, err := summary.Load(filepath.Join(dir, "out"))
			if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			for _, c := range s.Cases[1:] {
				if mistake := total.add(specimens[c.Name], c, specimens[c.Name].simulatedRate(load)); mistake != "" {
					t.Errorf("seed %d, %+v, %d live: %s", seed, load, lab.Live, mistake)
				}
			}
			return nil
		})
	}
	if err := runs.Wait(); err != nil {
		t.Fatal(err)
	}
	if t.Logf("%+v", total); total.devices != batches*perBatch || 50*total.doubted > total.sound {
		t.Errorf("of %d devices, %d are sound, and %d of those got a doubt", total.devices, total.sound, total.doubted)
	}
}
