// A picture as a data URL of a kind that every model server reads. Drawing it again also turns a photo upright, and
// drops the place where it was taken.

const LONGEST_SIDE = 2048, LARGEST_PNG = 1 << 20;

export async function readImage(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error(`${file.name} is not an image that this browser can read.`);
  });
  const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
  const canvas = document.createElement("canvas"), context = canvas.getContext("2d");
  canvas.width = Math.ceil(bitmap.width * scale);
  canvas.height = Math.ceil(bitmap.height * scale);
  context.fillStyle = "#fff";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  const png = file.type !== "image/jpeg" && canvas.toDataURL("image/png");
  return png && png.length < LARGEST_PNG ? png : canvas.toDataURL("image/jpeg", 0.9);
}
