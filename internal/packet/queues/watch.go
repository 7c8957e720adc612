package queues

import (
	"fmt"
	"strings"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
)

// Reading is a port's and the CPUs' counters at one moment.
type Reading struct {
	At       clock.Time
	PerQueue []uint64
	Total    uint64 // as the port counts it, which may be more than its queues do
	CPUs     []Ticks
}

// Ticks is how a CPU has spent its time.
type Ticks struct {
	CPU                  int
	Interrupt, Busy, All uint64 // each includes those before it
}

// Rates is what happened between two readings.
type Rates struct {
	Seconds float64     `json:"seconds"`
	PPS     float64     `json:"pps"`
	Queues  []QueueRate `json:"queues"`
	CPUs    []CPULoad   `json:"cpus"`
	Uneven  bool        `json:"uneven"`
	Note    string      `json:"note,omitempty"`
}

// QueueRate is one receive queue's rate.
type QueueRate struct {
	Queue   int     `json:"queue"`
	Packets uint64  `json:"packets"`
	PPS     float64 `json:"pps"`
	Percent float64 `json:"percent"`
}

// CPULoad is one CPU's load. Interrupts include soft ones.
type CPULoad struct {
	CPU       int     `json:"cpu"`
	Interrupt float64 `json:"interrupt_percent"`
	Busy      float64 `json:"busy_percent"`
}

// Between returns the rates from one reading to a later one.
func Between(before, after Reading) Rates {
	r := Rates{Seconds: after.At.Sub(before.At).Seconds(), Queues: []QueueRate{}, CPUs: []CPULoad{}}
	earlier := map[int]Ticks{}
	for _, t := range before.CPUs {
		earlier[t.CPU] = t
	}
	for _, t := range after.CPUs {
		if was, ok := earlier[t.CPU]; ok {
			// Linux's idle counts can step back a little.
			share := func(from, to uint64) float64 {
				return min(100, max(0, 100*(float64(to)-float64(from))/max(1, float64(t.All)-float64(was.All))))
			}
			r.CPUs = append(r.CPUs, CPULoad{t.CPU, share(was.Interrupt, t.Interrupt), share(was.Busy, t.Busy)})
		}
	}
	change := Change(before.PerQueue, after.PerQueue)
	if change == nil || after.Total < before.Total {
		r.Note = "the port's counters were reset, so this interval has no rates"
		return r
	}
	counted, total := float64(sum(change)), float64(after.Total-before.Total)
	r.PPS = total / r.Seconds
	for q, n := range change {
		r.Queues = append(r.Queues, QueueRate{q, n, float64(n) / r.Seconds, 100 * float64(n) / max(1, counted)})
	}
	r.Note, r.Uneven = Uneven(change)
	if total > enoughPerQueue && counted < total/2 {
		r.Note, r.Uneven = "the queues' counters miss most of the port's packets; a veth counts them only with GRO on", false
	}
	return r
}

func sum(counts []uint64) (total uint64) {
	for _, n := range counts {
		total += n
	}
	return total
}

// Table shows the queues, and the CPUs beside them.
func (r Rates) Table() string {
	const barWidth = 20
	var b strings.Builder
	fmt.Fprintf(&b, "%5s %12s %6s %*s %5s %10s %5s\n", "queue", "pps", "share", barWidth, "", "CPU", "interrupts", "busy")
	busiest := 1.0
	for _, q := range r.Queues {
		busiest = max(busiest, q.PPS)
	}
	for i := range max(len(r.Queues)+1, len(r.CPUs)) {
		left, right := "", ""
		if i < len(r.Queues) {
			q := r.Queues[i]
			left = fmt.Sprintf("%5d %12.0f %5.1f%% %s", q.Queue, q.PPS, q.Percent, strings.Repeat("#", int(barWidth*q.PPS/busiest+0.5)))
		} else if i == len(r.Queues) && i > 0 {
			left = fmt.Sprintf("%5s %12.0f", "port", r.PPS)
		}
		if i < len(r.CPUs) {
			right = fmt.Sprintf("%5d %9.0f%% %4.0f%%", r.CPUs[i].CPU, r.CPUs[i].Interrupt, r.CPUs[i].Busy)
		}
		b.WriteString(strings.TrimRight(fmt.Sprintf("%-*s %s", 26+barWidth, left, right), " ") + "\n")
	}
	if r.Uneven {
		fmt.Fprintf(&b, "Uneven: %s.\nRemedy: %s.\n", r.Note, Remedy)
	} else if r.Note != "" {
		fmt.Fprintf(&b, "Note: %s.\n", r.Note)
	}
	return b.String()
}

// readingOfSysctls is a FreeBSD port's reading, given kern.cp_times and its own sysctls.
func readingOfSysctls(port, text string, at clock.Time) (Reading, error) {
	sysctls := ParseSysctl(text)
	r := Reading{At: at, PerQueue: FromSysctl(Stats(port, sysctls)), CPUs: parseCPTimes(sysctls["kern.cp_times"])}
	r.Total = sum(r.PerQueue)
	switch {
	case r.PerQueue != nil:
		return r, nil
	case len(sysctls) <= 1:
		return r, fault.Inputf("no driver has a port %q; give the driver's name for it, such as ix0, even if it was renamed",
			port)
	}
	return r, fault.Unsupportedf("%s: Twice knows no per-queue counter of its driver; 'vmstat -i' shows each queue's interrupts",
		port)
}
