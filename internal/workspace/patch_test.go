package workspace

import (
	"maps"
	"strings"
	"testing"
)

func files(f folder) map[string]string {
	state := f.state()
	maps.DeleteFunc(state, func(_, what string) bool { return what == "folder" })
	return state
}

func TestADiffMakesTheSameEditAgain(t *testing.T) {
	for name, edit := range edits {
		t.Run(name, func(t *testing.T) {
			f := newFolder(t, project)
			start := f.take()
			same(t, f.diff(start), "")
			f.sh(edit)
			patch := f.diff(start)

			byGit := newFolder(t, project)
			byGit.sh("git apply --whitespace=nowarn <<'END'\n" + patch + "END")
			same(t, files(byGit), files(f))
			byUs := newFolder(t, project)
			_, err := byUs.ApplyPatch(ctx, patch)
			if strings.HasPrefix(name, "a folder becomes") {
				wantError(t, err, "a folder is there")
				return
			}
			check(err)
			same(t, files(byUs), files(f))
		})
	}
}

func TestADiffOnlyNamesBinaryAndIgnoredFiles(t *testing.T) {
	f := newFolder(t, "echo '*.log' > .gitignore; echo one > a")
	start := f.take()
	f.sh(`echo two >> a; printf 'a\0b' > bin; seq 400000 > long; echo x > x.log; truncate -s 33M big`)
	same(t, f.since(start).NotCompared(), []Skipped{{"big", "larger than 32 MiB"}, {"x.log", "ignored"}})
	same(t, f.diff(start), `diff --git a/a b/a
--- a/a
+++ b/a
@@ -1 +1,2 @@
 one
+two
diff --git a/bin b/bin
new file mode 100644
Binary files /dev/null and b/bin differ
diff --git a/long b/long
new file mode 100644
Binary files /dev/null and b/long differ
`)
}

const goodPatch = "--- a/a\n+++ b/a\n@@ -1,2 +1,2 @@\n one\n-two\n+TWO\n"

func TestAPatchAppliesHoweverItWasSaved(t *testing.T) {
	for name, test := range map[string]struct{ file, patch, want string }{
		"plain":        {"one\ntwo\n", goodPatch, "one\nTWO\n"},
		"CRLF":         {"one\ntwo\n", strings.ReplaceAll(goodPatch, "\n", "\r\n"), "one\nTWO\n"},
		"BOM":          {"one\ntwo\n", "\uFEFF" + goodPatch, "one\nTWO\n"},
		"no final end": {"one\ntwo\n", strings.TrimSuffix(goodPatch, "\n"), "one\nTWO\n"},
		"blank lines":  {"one\ntwo\n", "\n" + goodPatch + "\n\n", "one\nTWO\n"},
		"moved":        {"x\ny\none\ntwo\n", goodPatch, "x\ny\none\nTWO\n"},
		"a BOM file":   {"\uFEFFone\ntwo\n", goodPatch, "\uFEFFone\nTWO\n"},
		"a CRLF file":  {"one\r\ntwo\r\n", goodPatch, "one\r\nTWO\r\n"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFolder(t, "")
			check(f.root.WriteFile("a", []byte(test.file), 0o600))
			same(t, must(f.ApplyPatch(ctx, test.patch)), []string{"a"})
			same(t, f.state(), map[string]string{"a": "600 " + test.want})
		})
	}
}

func TestABadPatchChangesNothing(t *testing.T) {
	create := func(name, mode, content string) string {
		return "diff --git a/" + name + " b/" + name + "\nnew file mode " + mode + "\n--- /dev/null\n+++ b/" + name +
			"\n@@ -0,0 +1 @@\n+" + content + "\n\\ No newline at end of file\n"
	}
	for name, test := range map[string]struct{ patch, want string }{
		"a stale hunk":      {"diff --git a/b b/b\n--- a/b\n+++ b/b\n@@ -1 +1 @@\n-old\n+new\n", "does not match"},
		"a missing file":    {"diff --git a/x b/x\n--- a/x\n+++ b/x\n@@ -1 +1 @@\n-old\n+new\n", "not there"},
		"an existing file":  {create("b", "100644", "x"), "exists already"},
		"a path outside":    {create("../x", "100644", "x"), "not a path inside"},
		"a hook":            {create(".GIT/hooks/x", "100755", "x"), ".git"},
		"a link outside":    {create("l", "120000", "../x"), "would leave"},
		"through a link":    {create("link/x", "100644", "x"), "no folder"},
		"a name too long":   {create("z/"+strings.Repeat("n", 300), "100644", "x"), "too long"},
		"a hunk cut short":  {"diff --git a/b b/b\n--- a/b\n+++ b/b\n@@ -1,3 +1,3 @@\n-b\n", "cannot read the patch"},
		"a partial removal": {"diff --git a/b b/b\ndeleted file mode 100644\n--- a/b\n+++ /dev/null\n@@ -1 +0,0 @@\n-b\n", "more in it"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFolder(t, "printf 'one\ntwo\n' > a; printf 'b\nc\n' > b; mkdir dir; ln -s dir link")
			before := f.state()
			_, err := f.ApplyPatch(ctx, "diff --git a/a b/a\n"+goodPatch+test.patch)
			wantError(t, err, test.want)
			same(t, f.state(), before)
		})
	}
}

// BenchmarkDiff changes every other line of a file.
func BenchmarkDiff(b *testing.B) {
	for _, lines := range []string{"10000", "300000"} {
		b.Run(lines, func(b *testing.B) {
			f := newFolder(b, "seq "+lines+" > a")
			start := f.take()
			f.sh("seq " + lines + " | sed 's/[02468]$/x/' > a")
			for b.Loop() {
				f.diff(start)
			}
		})
	}
}

func TestAPlainPatchMayNameANewFileOnBothSides(t *testing.T) {
	f := newFolder(t, "")
	same(t, must(f.ApplyPatch(ctx, "--- a/new\n+++ b/new\n@@ -0,0 +1 @@\n+x\n")), []string{"new"})
	same(t, f.state(), map[string]string{"new": "644 x\n"})
}
