package local

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"twice/internal/base/sched"
)

// whyShared says why the device can't have a core of its own, or returns "".
func whyShared(cores int) string {
	firstThread, _ := os.ReadFile("/proc/2/comm")
	_, noThreads := os.Stat("/sys/class/net/lo/threaded")
	switch {
	case inUserNamespace():
		return "without root"
	case cores < 2:
		return "with a single CPU"
	case string(firstThread) != "kthreadd\n":
		return "inside a container, which hides the kernel's threads"
	case noThreads != nil:
		return "on a kernel without threaded NAPI"
	}
	return ""
}

// isolate makes the device receive from a veth pair in kernel threads pinned to
// cpus, one for each queue, and returns their ids. Left alone, veth would run
// the device on the sender's core.
func isolate(sender *Namespace, senderPort string, dut *Namespace, port string, cpus []int) ([]int, error) {
	// veth only queues for NAPI what comes from a port without TSO
	// (veth_skb_is_eligible_for_gro), and only has NAPI with GRO on.
	features, err := sender.Ethtool.Features(senderPort)
	if err != nil {
		return nil, fmt.Errorf("reading the offloads of %s: %w", senderPort, err)
	}
	off := map[string]bool{}
	for name, state := range features {
		if state.Active && strings.HasPrefix(name, "tx-tcp") {
			off[name] = false
		}
	}
	if err := sender.Ethtool.Change(senderPort, off); err != nil {
		return nil, fmt.Errorf("turning TSO off on %s: %w", senderPort, err)
	}
	if err := dut.Ethtool.Change(port, map[string]bool{"rx-gro": true}); err != nil {
		return nil, fmt.Errorf("turning GRO on at %s: %w", port, err)
	}
	threads, err := startThreads(dut, port)
	if err == nil && len(threads) != len(cpus) {
		err = fmt.Errorf("the kernel made %d threads for %d queues", len(threads), len(cpus))
	}
	for i := 0; err == nil && i < len(threads); i++ {
		err = sched.Confine(threads[i], cpus[i:i+1])
	}
	if err != nil {
		return nil, fmt.Errorf("can't give the device a core of its own: %w; use --shared-core", err)
	}
	return threads, nil
}

// startThreads turns threaded NAPI on. Every lab's threads have the same name,
// so ours are those that appear while we hold the lock.
func startThreads(dut *Namespace, port string) ([]int, error) {
	release, err := lock([]string{cpuDir}, 0)
	if err != nil {
		return nil, err
	}
	defer release()
	before, err := sched.Processes()
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(fmt.Sprintf("/proc/%d/root/sys/class/net/%s/threaded", dut.Pid, port), []byte("1"), 0); err != nil {
		return nil, err
	}
	after, err := sched.Processes()
	return slices.DeleteFunc(after, func(pid int) bool {
		if _, old := slices.BinarySearch(before, pid); old {
			return true
		}
		name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
		return !strings.HasPrefix(string(name), fmt.Sprintf("%.15s", "napi/"+port+"-")) // where older kernels cut it
	}), err
}
