package local

import (
	"fmt"
	"os"
	"slices"

	"twice/internal/base/sched"

	"golang.org/x/sys/unix"
)

const cpuDir = "/sys/devices/system/cpu"

// Cores returns one CPU of each core that this process may use. Two threads of
// one core would slow each other, so they count only where there is no other.
func Cores() ([]int, error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(os.Getpid(), &allowed); err != nil {
		return nil, os.NewSyscallError("sched_getaffinity", err)
	}
	var all, cores []int
	for cpu := 0; len(all) < allowed.Count(); cpu++ {
		if !allowed.IsSet(cpu) {
			continue
		}
		all = append(all, cpu)
		list, _ := os.ReadFile(fmt.Sprintf("%s/cpu%d/topology/thread_siblings_list", cpuDir, cpu))
		siblings := sched.ParseList(string(list))
		if !slices.ContainsFunc(siblings, func(s int) bool { return slices.Contains(cores, s) }) {
			cores = append(cores, cpu)
		}
	}
	if len(cores) < 2 {
		return all, nil
	}
	return cores, nil
}

// lockDirs returns the folders that stand for CPUs.
func lockDirs(cpus []int) (dirs []string) {
	for _, cpu := range cpus {
		dirs = append(dirs, fmt.Sprintf("%s/cpu%d", cpuDir, cpu))
	}
	return dirs
}
