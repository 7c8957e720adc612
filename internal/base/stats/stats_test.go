package stats

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// spread returns five values with the given mean and standard deviation.
func spread(mean, s float64) []float64 {
	return []float64{mean - s, mean - s, mean, mean + s, mean + s}
}

func TestWelchMatchesThePublishedCase(t *testing.T) {
	got, ok := Welch(spread(4e6, 94545.404), spread(4.4e6, 13724.265), Alpha)
	if !ok || got.Mid != 4e5 || math.Abs(got.Half-116762) > 10 {
		t.Errorf("got %+v, want 400000 ± 116762", got)
	}
}

func TestMeanInterval(t *testing.T) {
	got, _ := MeanInterval(spread(100, 10), Alpha)
	if want := 2.776445 * 10 / math.Sqrt(5); math.Abs(got.Half-want) > 1e-4 {
		t.Errorf("half-width %v, want %v", got.Half, want)
	}
	if _, ok := MeanInterval([]float64{1}, Alpha); ok {
		t.Error("one value gave an interval")
	}
}

func TestMedianLeavesItsArgumentAlone(t *testing.T) {
	xs := []float64{4, 1, 3, 2}
	if m := Median(xs); m != 2.5 || !slices.Equal(xs, []float64{4, 1, 3, 2}) {
		t.Errorf("median %v of %v", m, xs)
	}
}

func normals(r *rand.Rand, n int, mean, s float64) []float64 {
	xs := make([]float64, n)
	for i := range xs {
		xs[i] = mean + s*r.NormFloat64()
	}
	return xs
}

func TestSteinKeepsItsLevelAndItsWidth(t *testing.T) {
	const runs, half = 4000, 0.7
	r, missed := rand.New(rand.NewPCG(1, 2)), 0
	for range runs {
		xs := normals(r, 5, 0, 1)
		xs = append(xs, normals(r, Needed(xs, half, Alpha)-5, 0, 1)...)
		i, _ := PilotInterval(xs, 5, Alpha)
		if i.Half > half {
			t.Fatalf("half-width %v after %d values", i.Half, len(xs))
		}
		if i.Low() > 0 || i.High() < 0 {
			missed++
		}
	}
	if share := float64(missed) / runs; share < 0.04 || share > 0.06 {
		t.Errorf("%.1f%% of the intervals miss the truth, want 5%%", 100*share)
	}
}

func TestBands(t *testing.T) {
	r, oneBand, twoBands := rand.New(rand.NewPCG(3, 4)), 0, 0
	for range 1000 {
		if _, _, ok := Bands(normals(r, 8, 100, 5)); ok {
			oneBand++
		}
		if low, high, ok := Bands(append(normals(r, 5, 100, 1), normals(r, 3, 130, 1)...)); ok && low < 105 && high > 125 {
			twoBands++
		}
	}
	if oneBand > 30 || twoBands < 990 {
		t.Errorf("found bands in %d of 1000 plain samples and %d of 1000 split ones", oneBand, twoBands)
	}
}
