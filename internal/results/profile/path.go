package profile

import (
	"slices"
	"strings"
)

var (
	// Where a packet's path starts: the driver's poll, or the thread that runs it.
	isIngress = set("__napi_poll", "napi_poll", "ithread_loop", "gtaskqueue_run_locked", "taskqueue_run_locked")
	// Where it leaves the stack for a driver.
	isEgress = set("dev_hard_start_xmit", "ether_output_frame", "xdp_do_redirect", "xdp_do_generic_redirect")
)

// Step is one function on a packet's path.
type Step struct {
	Name string
	// Weight is the function's own, and that of its calls off the path.
	Weight float64
	// Calls has the functions that ran in those calls, largest first.
	Calls []Function
}

// CommonPath returns the heaviest of the stacks, from ingress on, and its share.
func CommonPath(stacks Stacks) (path []string, share float64) {
	paths := Stacks{}
	for _, key := range stacks.Keys() {
		paths.Add(fromIngress(Frames(key)), stacks[key])
	}
	heaviest := ranked(paths)
	if len(heaviest) == 0 {
		return nil, 0
	}
	return Frames(heaviest[0].Name), heaviest[0].Weight / paths.Total()
}

// fromIngress cuts at the last poll, as one may run inside another's transmit.
func fromIngress(frames []string) []string {
	for i, name := range slices.Backward(frames) {
		if isIngress(name) {
			return frames[i:]
		}
	}
	return frames
}

// Transmitting returns the sampled stacks that were handing a packet to a
// driver, cut off at that point.
func (s Stacks) Transmitting() Stacks {
	found := Stacks{}
	for _, key := range s.Keys() {
		frames := Frames(key)
		if i := slices.IndexFunc(frames, isEgress); i >= 0 && frames[0] != Lab {
			found.Add(frames[:i+1], s[key])
		}
	}
	return found
}

// Along shares the stacks out among the functions of a path: each goes to the
// last function that it has in common with the path. A call that returns before
// the packet moves on, such as a firewall's, shows only in this way.
func (s Stacks) Along(path []string) []Step {
	steps := make([]Step, len(path))
	calls := make([]Stacks, len(path))
	for i, name := range path {
		steps[i].Name, calls[i] = name, Stacks{}
	}
	for _, key := range s.Keys() {
		if strings.HasPrefix(key, Lab) {
			continue
		}
		frames := fromIngress(Frames(key))
		step, last := -1, 0
		for i, name := range frames {
			// A tracepoint's stack and a sampled one may differ by a frame or
			// two, where a function ends in a jump to the next.
			ahead := path[step+1 : min(step+4, len(path))]
			if j := slices.Index(ahead, name); j >= 0 && (step < 0 || i-last <= 3) {
				step, last = step+1+j, i
			}
		}
		if step < 0 {
			continue
		}
		steps[step].Weight += s[key]
		if last < len(frames)-1 {
			calls[step][frames[len(frames)-1]] += s[key]
		}
	}
	for i := range steps {
		steps[i].Calls = calls[i].Functions()
	}
	return steps
}

// Align sets two paths side by side. Each row has an index into a and one into
// b, or -1 where only the other path has that function.
func Align(a, b []string) (rows [][2]int) {
	// common[i][j] is the longest common subsequence of a[i:] and b[j:].
	common := make([][]int, len(a)+1)
	for i := len(a); i >= 0; i-- {
		common[i] = make([]int, len(b)+1)
		for j := len(b) - 1; j >= 0 && i < len(a); j-- {
			common[i][j] = max(common[i+1][j], common[i][j+1])
			if a[i] == b[j] {
				common[i][j] = common[i+1][j+1] + 1
			}
		}
	}
	for i, j := 0, 0; i < len(a) || j < len(b); {
		switch {
		case i < len(a) && j < len(b) && a[i] == b[j]:
			rows = append(rows, [2]int{i, j})
			i, j = i+1, j+1
		case j == len(b) || i < len(a) && common[i+1][j] >= common[i][j+1]:
			rows = append(rows, [2]int{i, -1})
			i++
		default:
			rows = append(rows, [2]int{-1, j})
			j++
		}
	}
	return rows
}
