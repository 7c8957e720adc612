package profile

import (
	"regexp"
	"slices"
	"strings"
)

// Frames that Twice adds.
const (
	// Lab is the outermost frame of work that the lab, and not the device, causes.
	Lab = "[lab overhead]"
	// LabSuffix marks a function's share under Lab in a list of functions.
	LabSuffix = " [lab]"
	// Others stands for processes outside the device that ran on its cores.
	Others = "[other processes]"
	// Lost stands for samples that the kernel took and had no room for.
	Lost    = "[lost samples]"
	Unknown = "[unknown]"
)

func set(names ...string) func(string) bool {
	return func(name string) bool { return slices.Contains(names, name) }
}

var (
	isIdleLoop = set("do_idle", "cpu_idle_loop", "sched_idletd", "cpu_idle")
	// Where the kernel leaves whatever ran, to handle packets.
	isInterrupt = set("handle_softirqs", "__do_softirq", "net_rx_action", "net_tx_action",
		"handle_irq_event", "intr_execute_handlers", "intr_event_handle")
	isReceive = set("net_rx_action", "napi_threaded_poll", "napi_threaded_poll_loop")
	// The generator's buffers are handed back wherever the frame ends its life.
	isGeneratorBuffer = set("xsk_destruct_skb", "tpacket_destruct_skb")
	// IsLockWait reports whether a function runs only while another CPU holds a lock.
	IsLockWait = set(
		"native_queued_spin_lock_slowpath", "queued_spin_lock_slowpath", "__pv_queued_spin_lock_slowpath",
		"queued_read_lock_slowpath", "queued_write_lock_slowpath", "osq_lock", "mutex_spin_on_owner", "rwsem_spin_on_owner",
		"lock_delay", "__mtx_lock_sleep", "_mtx_lock_sleep", "_mtx_lock_spin_cookie", "__rw_rlock_hard", "__rw_wlock_hard",
		"_rm_rlock_hard", "_sx_xlock_hard", "_sx_slock_hard", "turnstile_wait", "__lll_lock_wait", "pthread_spin_lock")
	lockPlumbing = regexp.MustCompile(`^_*(raw_(spin|read|write)_|do_raw_|(mutex|mtx|rw|rm|sx)_|rwsem_|down_(read|write)|pthread_(mutex|spin)_)`)
)

// Origin says whose stacks the device's cores show.
type Origin struct {
	// Local is set where the source and the sink share the device's kernel.
	Local bool
	// SharedCore is set where the generator runs on the device's core.
	SharedCore bool
	// SinkBacklog is set where only the sink takes frames from the kernel's
	// backlog queue, because the device is polled and has no inner links.
	SinkBacklog bool
}

// Label leaves out idle time, puts the lab's work under Lab, and reduces
// unrelated processes to Others. A stack of such a process starts with Others.
func (o Origin) Label(raw Stacks) Stacks {
	labelled := Stacks{}
	for _, key := range raw.Keys() {
		labelled.Add(o.label(Frames(key)), raw[key])
	}
	return labelled
}

func (o Origin) label(frames []string) []string {
	// Packets that were handled in an interrupt owe nothing to what it interrupted.
	switch receive := slices.IndexFunc(frames, isReceive); {
	case slices.ContainsFunc(frames, isIdleLoop):
		i := slices.IndexFunc(frames, isInterrupt)
		if i < 0 {
			return nil
		}
		frames = frames[i:]
	case frames[0] != Others && frames[0] != Lab:
	case receive >= 0:
		frames = frames[receive:]
	case frames[0] == Lab:
		return frames
	case o.SharedCore:
		return append([]string{Lab, "[generator]"}, frames[1:]...)
	default:
		return frames[:1]
	}
	if !o.Local {
		return frames
	}
	for i, name := range frames {
		switch {
		case o.SinkBacklog && name == "process_backlog", strings.HasPrefix(name, "bpf_prog_twice_sink"):
			return append([]string{Lab, "[sink]"}, frames[i:]...)
		case isGeneratorBuffer(name):
			return append([]string{Lab, "[generator]"}, frames[i:]...)
		}
	}
	return frames
}

// Under is the weight of the stacks whose outermost frame is root.
func (s Stacks) Under(root string) (weight float64) {
	for _, key := range s.Keys() {
		if key == root || strings.HasPrefix(key, root+";") {
			weight += s[key]
		}
	}
	return weight
}

// LockWaits lists the weight of waiting for locks, by the function that asked
// for the lock, largest first.
func (s Stacks) LockWaits() []Function {
	waits := Stacks{}
	for _, key := range s.Keys() {
		frames := Frames(key)
		i := slices.IndexFunc(frames, IsLockWait)
		if i < 0 || frames[0] == Lab {
			continue
		}
		for i > 0 && (IsLockWait(frames[i]) || lockPlumbing.MatchString(frames[i])) {
			i--
		}
		waits[frames[i]] += s[key]
	}
	return waits.Functions()
}

var (
	compilerSuffix = regexp.MustCompile(`(\.(isra|constprop|part|cold|llvm|lto_priv)(\.\d+)?)+$`)
	programTag     = regexp.MustCompile(`^bpf_prog_[0-9a-f]{16}`)
)

// Canonical drops the parts of a symbol that differ between two builds or two
// loads of the same code, which would keep their profiles from subtracting.
func Canonical(symbol string) string {
	return programTag.ReplaceAllString(compilerSuffix.ReplaceAllString(symbol, ""), "bpf_prog")
}
