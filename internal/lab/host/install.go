package host

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"twice/internal/base/shell"
)

// binary is a build of twice on the controller. It stays open, so that a
// rebuild during a run can't change what the hosts get.
type binary struct {
	file *os.File
	size int64
	name string // on a host, by its checksum
}

var (
	binariesMu sync.Mutex
	binaries   = map[string]*binary{} // by path
)

// openBinary returns nil where there is no such file.
func openBinary(path string) (*binary, error) {
	binariesMu.Lock()
	defer binariesMu.Unlock()
	if b := binaries[path]; b != nil {
		return b, nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, nil
	}
	sum := sha256.New()
	size, err := io.Copy(sum, f)
	if err != nil {
		f.Close()
		return nil, fmt.Errorf("reading the agent on the controller: %w", err)
	}
	binaries[path] = &binary{f, size, fmt.Sprintf("agent-%x", sum.Sum(nil)[:16])}
	return binaries[path], nil
}

// binaryPaths lists where a build for a platform may be: this program, and then
// those of 'make dist', which also run where this one misses its C library.
func binaryPaths(platform string) (paths []string) {
	self, _ := os.Executable()
	name, beside := "twice-"+platform, filepath.Dir(self)
	if platform == runtime.GOOS+"-"+runtime.GOARCH {
		if runtime.GOOS == "linux" {
			self = "/proc/self/exe" // even after the file was replaced
		}
		paths = append(paths, self)
	}
	return append(paths, filepath.Join(beside, name), filepath.Join(beside, "dist", name),
		filepath.Join(beside, "..", "dist", name), filepath.Join("dist", name))
}

// narrower has the 32-bit builds for the 64-bit kernels that 'make dist' leaves out.
var narrower = map[string]string{"linux-mips64": "linux-mips", "linux-mips64le": "linux-mipsle"}

// findPlace prints the first private folder that has the agent or can run one.
const findPlace = `twice_place=
for twice_dir in "$twice_state" "${HOME:-/root}/.cache/twice"; do
	twice_private "$twice_dir" || continue
	twice_try=$twice_dir/try.$$
	if [ -x "$twice_dir"/%s ] || { echo '#!/bin/sh' | cat >"$twice_try" && chmod 700 "$twice_try" && "$twice_try"; }; then
		twice_place=$twice_dir
	fi
	rm -f "$twice_try"
	[ -n "$twice_place" ] && break
done
[ -n "$twice_place" ] && printf %%s "$twice_place"`

// receive gives the agent its name only once it is whole and has run. Flash is
// often small, so older agents go first.
const receive = `cd %s && {
	find . -name 'agent-*' -mmin +10 -exec rm -f {} + 2>/dev/null
	cat >agent-part.$$ && [ $(wc -c <agent-part.$$) -eq %d ] && chmod 700 agent-part.$$ &&
		./agent-part.$$ --version >/dev/null && mv -f agent-part.$$ %s || { rm -f agent-part.$$; false; }
}`

// copyDeadline allows for a slow link.
const copyDeadline = 15 * time.Minute

// findAgent returns the path of an agent on the host, copying one there if need
// be. If there can be none, it says why.
func (d Dialer) findAgent(ctx context.Context, s *session) (path, whyNot string, err error) {
	if d.Spec.NoAgent {
		return "", "the lab file says agent = false", nil
	}
	platform := s.facts.system + "-" + s.facts.arch
	candidates := binaryPaths(platform)
	if narrow, ok := narrower[platform]; ok {
		platform = narrow
		candidates = append(candidates, binaryPaths(narrow)...)
	}
	whyNot = fmt.Sprintf("there is no dist/twice-%s from 'make dist'", platform)
	if s.facts.arch == someMIPS {
		whyNot = "dd could not read its byte order from /bin/sh"
	}
	for _, candidate := range candidates {
		b, err := openBinary(candidate)
		if err != nil {
			return "", "", err
		} else if b == nil {
			continue
		}
		path, err = d.install(ctx, s, b)
		if err == nil || Down(err) {
			return path, "", err
		}
		whyNot = fmt.Sprintf("copying it failed (%v)", err)
	}
	path, err = s.ask("command -v twice || :")
	return path, whyNot + ", and its PATH has no twice", err
}

func (d Dialer) install(ctx context.Context, s *session, b *binary) (path string, err error) {
	place, err := s.ask(fmt.Sprintf(findPlace, b.name))
	if err != nil {
		return "", err
	}
	path = place + "/" + b.name
	if err := s.do("[ -x "+shell.Quote(path)+" ]", io.Discard); err == nil || errors.Is(err, ErrLost) {
		return path, err
	}
	d.Say("copying the agent (%d MB)", b.size>>20)
	upload, err := openSession(ctx, d.Spec, d.Lease)
	if err != nil {
		return "", err
	}
	defer upload.obey(ctx)()
	content := &pacedReader{from: io.NewSectionReader(b.file, 0, b.size), patience: max(2*d.Lease, 30*time.Second)}
	content.stalled = time.AfterFunc(content.patience, func() { upload.close(0) })
	defer content.stalled.Stop()
	return path, upload.feed(fmt.Sprintf(receive, shell.Quote(place), b.size, b.name), content)
}

// pacedReader puts a timer off for as long as it is being read.
type pacedReader struct {
	from     io.Reader
	stalled  *time.Timer
	patience time.Duration
}

func (r *pacedReader) Read(p []byte) (int, error) {
	r.stalled.Reset(r.patience)
	return r.from.Read(p)
}
