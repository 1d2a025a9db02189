package display

import (
	"strings"
	"testing"
)

func TestStatOfRenamesLinksAndLargeChanges(t *testing.T) {
	diff := `diff --git a/old b/new
similarity index 100%
rename from old
rename to new
diff --git "a/\033[2J" "b/\033[2J"
deleted file mode 100644
--- "a/\033[2J"
+++ /dev/null
@@ -1 +0,0 @@
-text
diff --git "a/\033[2J" "b/\033[2J"
new file mode 120000
--- /dev/null
+++ "b/\033[2J"
@@ -0,0 +1 @@
+target
\ No newline at end of file
diff --git a/large b/large
new file mode 100644
--- /dev/null
+++ b/large
@@ -0,0 +1,1000 @@
` + strings.Repeat("+line\n", 1000)
	const want = ` old => new |    0
 ^[[2J      |    2 +-
 large      | 1000 ++++++++++++++++++++
 3 files changed, 1,001 insertions(+), 1 deletion(-)`
	stats, err := StatDiff([]byte(diff))
	if got := strings.Join(StatLines(stats), "\n"); got != want || err != nil {
		t.Errorf("got (%v)\n%s\nwant\n%s", err, got, want)
	}
}
