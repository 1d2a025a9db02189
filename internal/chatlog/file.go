package chatlog

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/tidwall/gjson"
)

// WithEarlierFiles puts before a file's data what it leaves to other files. After a fork or a
// rewind, Codex starts a new file that only names the place in the old one from which it goes on.
// A file that cannot be found is for Import to report.
func WithEarlierFiles(path string, data []byte) ([]byte, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	// The files lie in sessions/YEAR/MONTH/DAY or in archived_sessions, unless they were copied to one folder.
	folder := filepath.Dir(path)
	places := [][2]string{{folder, "."}}
	for _, home := range []string{filepath.Join(folder, "..", "..", "..", ".."), filepath.Join(folder, "..")} {
		places = append(places, [2]string{home, "sessions/*/*/*"}, [2]string{home, "archived_sessions"})
	}
	for seen := map[string]bool{}; len(data) <= MaxBytes; {
		base := gjson.GetBytes(data, "payload.history_base")
		id := base.Get("thread_id").Str
		earlier := findRollout(places, id)
		if earlier == "" || seen[id] {
			return data, nil
		}
		seen[id] = true
		start, err := readStart(earlier, min(base.Get("end_byte_offset").Int(), MaxBytes))
		if err != nil {
			return nil, err
		}
		data = slices.Concat(start, []byte("\n"), data)
	}
	return nil, ErrTooLarge
}

// findRollout looks under each folder, in the subfolders that match its pattern.
func findRollout(places [][2]string, id string) string {
	if !rolloutID.MatchString(id) {
		return ""
	}
	for _, place := range places {
		pattern := filepath.ToSlash(filepath.Join(place[1], "rollout-*"+id+".jsonl"))
		if found, _ := fs.Glob(os.DirFS(place[0]), pattern); len(found) > 0 { // The pattern is well formed.
			return filepath.Join(place[0], found[0])
		}
	}
	return ""
}

var rolloutID = regexp.MustCompile(`^[0-9a-f-]{36}$`)

func readStart(path string, size int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, size))
}
