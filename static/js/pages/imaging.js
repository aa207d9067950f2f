// Entry module of the Scans tab.

import { getElement } from "../common/dom.js";
import { initSettingsForm } from "../imaging/settings-form.js";
import { initUploadForm } from "../imaging/upload-form.js";

initUploadForm(getElement("scan-upload"), getElement("scan-progress"));
if (getElement("scan-settings")) initSettingsForm(getElement("scan-settings"));
