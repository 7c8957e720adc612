package qemu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"twice/internal/base/shell"
)

// Find returns the emulator's path.
func Find() (string, error) {
	path, err := shell.Look(Program)
	if err != nil {
		return "", fmt.Errorf("a guest needs QEMU, and %s; install the package qemu-system-x86", err.Error())
	}
	return path, nil
}

// ProbeKVM says why KVM can't be used, or returns nil. Inside another virtual
// machine /dev/kvm may open and yet run nothing, so it runs the firmware, which
// finds nothing to boot and ends.
func ProbeKVM(ctx context.Context, program string) error {
	device, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if err != nil {
		return err
	}
	device.Close()
	const patience = 10 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var said shell.Tail
	cmd := exec.CommandContext(ctx, program, "-nodefaults", "-no-user-config", "-display", "none",
		"-accel", "kvm", "-cpu", "host", "-m", "64M", "-no-reboot", "-boot", "reboot-timeout=0")
	cmd.Stderr = &said
	ended, err := startTethered(cmd)
	if err == nil {
		err = <-ended
	}
	switch {
	case err == nil:
		// Some hypervisors' KVM interprets a guest's kernel, far more slowly than
		// QEMU would. No boot would end in time, and the kernel would get the blame.
		if took := cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(); took > time.Second {
			return fmt.Errorf("it took %v to run the firmware, so it has no help from the hardware",
				took.Round(100*time.Millisecond))
		}
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("it did not run the firmware within %v", patience)
	}
	return errors.New(cmp.Or(said.String(), err.Error()))
}
