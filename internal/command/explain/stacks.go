package explain

import (
	"regexp"
	"slices"

	"twice/internal/results/profile"
)

var (
	kernelProcess = regexp.MustCompile(`^\[(kernel|intr)\]$`)
	// ownProcess fits Twice, and what it reaches and reads the device with.
	ownProcess = regexp.MustCompile(`^\[(twice|agent-.*|dtrace|sshd.*|sh|sleep|grep|sysctl|netstat|pfctl|vmstat|ipfstat|jls)\]$`)
	// timerFrame fits the way from an interrupt to the probe, and the nameless entry before it.
	timerFrame = regexp.MustCompile(`^(dtrace_probe|profile_(probe|fire)|softclock_call_cc|callout_process|handleevents|timercb|hardclockintr` +
		`|lapic_handle_\w+|ipi_bitmap_handler|hpet_intr\w*|intr_(event_handle|execute_handlers|i\w+)|arm_\w+_intr|handle_el\w+|X\w+|\[kernel\])$`)
)

// byOwner takes stacks that begin with their process, and leaves that only where it is a program of the device's.
func byOwner(stacks profile.Stacks) profile.Stacks {
	owned := profile.Stacks{}
	for _, key := range stacks.Keys() {
		frames := withoutTimer(profile.Frames(key))
		switch {
		case frames[0] == "[idle]":
			continue
		case ownProcess.MatchString(frames[0]):
			frames[0] = profile.Others
		case kernelProcess.MatchString(frames[0]) && len(frames) > 1:
			frames = fromThread(frames[1:])
		}
		owned.Add(frames, stacks[key])
	}
	return owned
}

// fromThread leaves out the frames with which every thread of the kernel begins.
func fromThread(frames []string) []string {
	return frames[min(slices.Index(frames, "fork_exit")+1, len(frames)-1):]
}

// withoutTimer cuts out the frames that the sampling itself put under the interrupted function.
func withoutTimer(frames []string) []string {
	from := len(frames) - 1
	for from > 0 && frames[from] != "handleevents" {
		from--
	}
	if from == 0 {
		return frames
	}
	to := from
	for from > 1 && timerFrame.MatchString(frames[from-1]) {
		from--
	}
	for to < len(frames) && timerFrame.MatchString(frames[to]) {
		to++
	}
	return slices.Delete(frames, from, to)
}
