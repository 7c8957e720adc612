package device

import (
	"fmt"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/base/wording"
)

// Statuses of a change that failed. A script exits with them.
const (
	StatusFailed  = 1
	StatusAbsent  = 90 // the host lacks the knob or the feature
	StatusDenied  = 91 // it has it, but won't let Twice use it
	StatusRefused = 92 // going on would harm the host
	StatusNoTool  = 127
)

// maxMessage bounds what an error repeats of a tool's output.
const maxMessage = 2000

// Failure is how one change of a list went wrong.
type Failure struct {
	Index   int
	Status  int
	Message string
}

// AbsentSysctl is the error for a sysctl of the user's that the host lacks.
type AbsentSysctl string

func (name AbsentSysctl) Error() string {
	return "there is no sysctl " + string(name) + ": 'sysctl -a' lists the names"
}

// Tolerates reports whether the changes after c go on when it ends with status.
func (c Change) Tolerates(status int) bool {
	return (c.Optional || c.Quiet) && (status == StatusAbsent || status == StatusDenied || status == StatusNoTool)
}

// Judge turns the failure of c into an error that says whose fault it is, or
// into a note, which is empty where there is nothing to tell.
func (c Change) Judge(f Failure) (note string, err error) {
	message := strings.TrimSpace(f.Message)
	if len(message) > maxMessage {
		message = strings.ToValidUTF8(message[:maxMessage], "") + " ..."
	}
	if message == "" {
		message = fmt.Sprint("exit status ", f.Status)
	}
	if f.Status == StatusNoTool && len(c.Argv) > 0 {
		message = toolNamed(c.Argv[0]).Lacking()
	}
	switch {
	case c.Tolerates(f.Status) && c.Quiet:
		return "", nil
	case c.Tolerates(f.Status):
		return fmt.Sprintf("skipped: %s: %s", c, message), nil
	case f.Status == StatusRefused:
		return "", fault.Inputf("will not %s: %s", c, message)
	case f.Status == StatusNoTool:
		return "", fault.Unsupportedf("cannot %s: %s", c, message)
	case f.Status == StatusDenied || c.Kind != NIC && strings.Contains(message, "Operation not permitted"):
		return "", fault.Unsupportedf("cannot %s: %s; that takes root on the host itself", c, message)
	case strings.Contains(message, "Message too long"):
		return "", fault.Unsupportedf("cannot %s: it is too large to load without root; "+
			"run as root, or raise net.core.wmem_default", c)
	case c.File != nil:
		return "", fault.Devicef("the firewall rejects %s:%s", c.File.Name, wording.Below(c.File.Explain(message)))
	case c.User && f.Status == StatusAbsent:
		return "", fault.As(fault.Input, AbsentSysctl(c.Name))
	case c.User, c.Kind == NIC && c.Optional:
		return "", fault.Inputf("cannot %s: %s; give a value that the host accepts", c, message)
	case c.Remedy != "":
		// The rest would point into text that the user never wrote.
		message, _, _ = strings.Cut(message, "\n")
		if _, cause, ok := strings.Cut(message, "Error: "); ok {
			message = cause
		}
		return "", fault.Unsupportedf("cannot %s: %s; %s", c, message, c.Remedy)
	case f.Status == StatusAbsent:
		return "", fault.Unsupportedf("cannot %s: %s", c, message)
	}
	return "", fmt.Errorf("cannot %s: %s", c, message)
}
