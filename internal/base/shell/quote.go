// Package shell quotes words for sh, finds programs, and runs scripts in
// process groups of their own.
package shell

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/base/lists"
)

// Quote returns s as one word for sh.
func Quote(s string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./:,@"
	if s != "" && strings.Trim(s, plain) == "" {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

// Join returns a command line that gives sh exactly these words.
func Join(args ...string) string {
	words := make([]string, len(args))
	for i, arg := range args {
		words[i] = Quote(arg)
	}
	return strings.Join(words, " ")
}

// SystemPath holds the folders that a plain user's or a bare login's PATH may lack.
const SystemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Path returns path followed by the folders of SystemPath that it lacks.
func Path(path string) string {
	dirs := lists.AppendNew(filepath.SplitList(path), filepath.SplitList(SystemPath)...)
	return strings.Join(dirs, ":")
}

// Look finds a program in PATH or else in the sbin folders. Its error matches
// errors.ErrUnsupported.
func Look(name string) (string, error) {
	if path, err := exec.LookPath(name); err == nil {
		return path, nil
	}
	if !strings.Contains(name, "/") {
		for _, dir := range filepath.SplitList(SystemPath) {
			if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
				return path, nil
			}
		}
	}
	return "", fault.Unsupportedf("the program %s is not installed", name)
}

// Environ returns this process's environment with the sbin folders in its
// PATH, and then each of the overrides in turn.
func Environ(overrides ...map[string]string) []string {
	env := append(os.Environ(), "PATH="+Path(os.Getenv("PATH")))
	for _, vars := range overrides {
		for name, value := range vars {
			env = append(env, name+"="+value) // os/exec keeps the last of a name
		}
	}
	return env
}
