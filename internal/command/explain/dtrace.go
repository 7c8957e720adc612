package explain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"twice/internal/base/clock"
	"twice/internal/lab/probe"
	"twice/internal/results"
	"twice/internal/results/profile"
	"twice/internal/trial/load"
)

// dtrace takes seconds to start, and a load may starve it. So it starts first, and waits for its
// cue: a signal to a process that can't exist. From that it knows when the load will be.

const (
	loadDTrace = "run as root, after: kldload dtraceall"

	// dtraceCheck names the first provider that is missing.
	dtraceCheck = `for module in dtrace profile fbt systrace; do
	kldstat -q -m $module || { echo "the DTrace module $module is not loaded" >&2; exit 1; }
done`
	// dtraceVnet prints where the network stack of a jail is.
	dtraceVnet = `jexec "$JAIL" sh -c 'while sleep 0.1; do :; done' &
trap 'kill $!' EXIT
dtrace -q -n "syscall:::entry /curthread->td_ucred->cr_prison->pr_id == $(jls -j "$JAIL" jid)/ {
	printf(\"%p\n\", curthread->td_ucred->cr_prison->pr_vnet); exit(0); }"`
	// The kernel skips a fixed number of frames for its timer, and with them a function's nearest callers.
	// So it is told to skip none for as long as the probes are being made. They outlast their program,
	// and the "hz" in their names keeps them apart from any that someone made before.
	dtraceStart = `cd "$FOLDER"
knob=kern.dtrace.profile.aframes
if skipped=$(sysctl -n $knob 2>/dev/null); then
	trap 'sysctl $knob=$skipped >/dev/null' EXIT
	trap exit HUP INT TERM
	sysctl $knob=0 >/dev/null
fi
{ dtrace -q -x stackframes=100 -x aggsize=16m -x switchrate=10hz -n "$SCRIPT" >out 2>complaints; echo $? >ended; } </dev/null >/dev/null 2>&1 &
until grep -qs '^ready' out; do
	[ ! -e ended ] || { cat complaints >&2; exit 1; }
	sleep 0.1
done`
	dtraceCue = `! kill -0 "$CUE" 2>/dev/null`
	// Smaller buffers are no fault unless they overflow, which is another complaint.
	dtraceCollect = `cd "$FOLDER"
until [ -s ended ]; do sleep 0.1; done
[ "$(cat ended)" = 0 ] && ! grep -qv 'lowered to' complaints || { cat complaints >&2; exit 1; }
cat out`

	// dtraceLead is the time from the cue to the load, in which the counters are read.
	dtraceLead = 1500 * time.Millisecond
	// dtraceSlack, at each end, is for the cue's delay and the load's drain.
	dtraceSlack = 50 * time.Millisecond

	// dtraceWindow also ends the program whose cue never comes.
	dtraceWindow = `BEGIN { from = until = timestamp + 60000000000; printf("ready\n"); }
syscall:freebsd:kill:entry /arg0 == $CUE/ { from = timestamp + $LEAD; until = from + $WINDOW; }
tick-10hz /timestamp >= until/ { exit(0); }
`
	dtraceOn = "timestamp >= from && timestamp < until"
	// A program's own stack is left out, as dtrace stops each process to read its symbols, and may hang there.
	dtraceSample = `profile-$HERTZhz /$ON && $CPUS && $DEVICE/ { @device[stack(), execname] = count(); }
profile-$HERTZhz /$ON && $LAB/ { @lab[stack()] = count(); }
END { printa("%k  [%s]\n  %@d\n\n", @device); printa("%k  [sink]\n  ` + profile.Lab + `\n  %@d\n\n", @lab); }`
	// ether_input may be given a list of packets; ether_nh_input gets each.
	// A packet that is freed before it has been sent on was dropped.
	// Between packets start is 1, as 0 would free the variable, faster than DTrace can reuse it.
	dtraceTrace = `fbt::ether_nh_input:entry /$ON && $DEVICE && ($PORTS)/ { self->start = timestamp; self->packet = arg0; }
fbt::ether_output:entry /self->start > 1/ { @time = quantize(timestamp - self->start); }
fbt::ether_output:entry /self->start > 1 && self->start % 509 < 4/ { @path[stack()] = count(); }
fbt::m_freem:entry /self->start > 1 && arg0 == self->packet/ { @drops[stack(2)] = count(); }
fbt::ether_output:entry, fbt::ether_nh_input:return /self->start > 1/ { self->start = 1; }
END { printa(@time); printa("%k  %@d\n", @path); printa("%k  ` + dropped + `\n  %@d\n", @drops); }`
	dropped = "[dropped]"
)

// dtrace samples and traces.
type dtrace struct {
	*freeBSD
	vnet string // the device's, in a jail
}

func (f *freeBSD) openDTrace(ctx context.Context) (*dtrace, error) {
	d := &dtrace{freeBSD: f}
	if err := f.check(ctx, dtraceCheck, nil); err != nil {
		return nil, err
	}
	if f.jail != "" {
		found, err := f.run(ctx, 0, dtraceVnet, map[string]string{"JAIL": f.jail})
		d.vnet = regexp.MustCompile(`[0-9a-f]{8,16}`).FindString(string(found.Stdout))
		if d.vnet == "" {
			return nil, cmp.Or(err, errors.New("DTrace did not find the device's jail"))
		}
	}
	return d, nil
}

// hertz is out of step with the kernel's tick, and within what DTrace allows.
func (d *dtrace) hertz() int { return max(1, min(d.req.Frequency, 5000)-11) }

func (d *dtrace) program(mode probe.Mode, cue int, length time.Duration) string {
	program, cpus, device, lab := dtraceSample, "1", "1", "0"
	if mode == probe.Trace {
		program = dtraceTrace
	}
	if d.req.CPUs != nil {
		cpus = "(cpu == " + strings.Join(d.cpus(), " || cpu == ") + ")"
	}
	var ports []string
	for _, name := range d.req.Ports {
		ports = append(ports, `stringof(((struct mbuf *)arg0)->m_pkthdr.rcvif->if_xname) == `+strconv.Quote(name))
	}
	if d.vnet != "" {
		device = "(uintptr_t)curthread->td_vnet == 0x" + d.vnet
		lab = `!(` + device + `) && stringof(curthread->td_name) == "epair_task"`
	}
	return strings.NewReplacer(
		"$ON", dtraceOn, "$CUE", fmt.Sprint(cue), "$HERTZ", fmt.Sprint(d.hertz()), "$CPUS", cpus, "$DEVICE", device, "$LAB", lab,
		"$PORTS", cmp.Or(strings.Join(ports, " || "), "1"),
		"$LEAD", fmt.Sprint(int64(dtraceLead-dtraceSlack)), "$WINDOW", fmt.Sprint(int64(length+3*dtraceSlack)),
	).Replace(dtraceWindow + program)
}

// watch offers a load, all of which DTrace sees.
func (d *dtrace) watch(ctx context.Context, mode probe.Mode, length time.Duration, offer loader) (*load.Load, error) {
	const beyondProcesses = 1 << 24
	cue := beyondProcesses + rand.IntN(beyondProcesses)
	if _, err := d.run(ctx, 0, dtraceStart, map[string]string{"SCRIPT": d.program(mode, cue, length)}); err != nil {
		return nil, fmt.Errorf("dtrace: %w", err)
	}
	cued, err := d.run(ctx, 0, dtraceCue, map[string]string{"CUE": fmt.Sprint(cue)})
	if err != nil {
		return nil, err
	}
	start := cued.Started.Add(cued.Took + dtraceLead)
	loaded, err := offer(ctx, start, length)
	// Whatever became of the load, the next must not meet these probes.
	collected, toolErr := d.run(ctx, 0, dtraceCollect, nil)
	switch {
	case err != nil:
		return nil, err
	case toolErr != nil:
		return nil, fmt.Errorf("dtrace: %w", toolErr)
	case missed(loaded, start, length):
		return nil, errors.New("the load was late for the probe, as its hosts were slow to answer; try again on a quieter lab")
	}
	return loaded, d.read(mode, collected.Stdout)
}

// missed reports whether so much of a load fell after the window that the times would be too short.
func missed(l *load.Load, start clock.Time, length time.Duration) bool {
	return l.End.Sub(start) > length+2*dtraceSlack+length/20
}

func (d *dtrace) read(mode probe.Mode, output []byte) error {
	if strings.TrimSpace(string(output)) == "ready" {
		return nil // no packet passed the probes
	}
	file, err := profile.Parse("dtrace", output, "")
	if err != nil {
		return err
	}
	if mode == probe.Sample {
		d.found.Stacks = byOwner(file.Stacks)
		return nil
	}
	d.found.Paths, d.found.Reasons = profile.Stacks{}, true
	for _, key := range file.Stacks.Keys() {
		if frames := profile.Frames(key); frames[0] == dropped {
			d.addDrops(frames[len(frames)-1], int64(file.Stacks[key]))
		} else {
			d.found.Paths[key+";ether_output"] = file.Stacks[key] // stack() starts at the caller
		}
	}
	for _, h := range file.Histograms {
		for _, b := range h.Buckets {
			low, lowErr := strconv.ParseInt(b.Value, 10, 62)
			packets, err := strconv.ParseInt(b.Count, 10, 64)
			if lowErr == nil && err == nil && low >= 0 && packets > 0 {
				d.found.Times = append(d.found.Times, results.TimeBucket{Low: low, High: max(1, 2*low), Packets: packets})
			}
		}
	}
	return nil
}

// addDrops takes the part of the kernel for the reason, as FreeBSD gives none: PF for pf_test, IP for ip_input.
func (d *dtrace) addDrops(function string, packets int64) {
	part, _, _ := strings.Cut(strings.TrimLeft(function, "_"), "_")
	i := slices.IndexFunc(d.found.Drops, func(drop results.Drop) bool { return drop.Function == function })
	if i < 0 {
		i = len(d.found.Drops)
		d.found.Drops = append(d.found.Drops, results.Drop{Reason: strings.ToUpper(part), Function: function})
	}
	d.found.Drops[i].Packets += packets
}
